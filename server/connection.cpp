#include "server/connection.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>

#include <boost/asio/post.hpp>
#include <boost/asio/write.hpp>

#include "base/error.h"
#include "base/size.h"
#include "server/peer.h"

namespace spillway {
namespace {

namespace asio = boost::asio;
using Tcp = asio::ip::tcp;
using ErrorCode = boost::system::error_code;

constexpr Bytes slice_bytes = 64 * kib;
constexpr Bytes upload_piece_bytes = 24 * kib;
constexpr Bytes read_ahead_bytes = kib;  // past what the request has been given memory for
constexpr int streams_per_turn = 16;
constexpr int client_left = 499;  // nginx's status for it

HttpError current_error() {
  try {
    throw;
  } catch (const HttpError& error) {
    return error;
  } catch (const Refusal& refusal) {
    return {400, refusal.what()};
  } catch (const std::exception& error) {
    return {500, error.what()};
  }
}

}  // namespace

// Carries a handler's calls to the network thread, while its request is still the current one.
class Connection::Handle : public Exchange, public std::enable_shared_from_this<Handle> {
 public:
  explicit Handle(Connection& connection)
      : connection_(connection.shared_from_this()), serial_(connection.serial_) {}

  void reply(HttpReply reply) override {
    visit([reply = std::move(reply)](Connection& to) mutable { to.send_reply(std::move(reply)); });
  }
  void begin_events() override {
    visit([](Connection& to) { to.begin_events(); });
  }
  void send_event(std::string_view data) override {
    visit([data = std::string(data)](Connection& to) {
      to.send_event(data);
      to.drop_slowest_streams();
    });
  }
  void end_events() override {
    visit([](Connection& to) { to.end_events(); });
  }
  void reject(const HttpError& error) override {
    visit([error](Connection& to) { to.reject(error); });
  }
  void on_disconnect(std::function<void()> action) override {
    visit([action](Connection& to) { to.on_disconnect_ = action; }, action);
  }
  void defer(std::function<void()> work) override {
    run_on(connection_->all_.handlers, std::move(work));
  }

  // Backpressure: work produces replies, so it waits while unsent replies fill their memory.
  void run_on(asio::thread_pool& pool, std::function<void()> work) {
    asio::post(pool, [self = shared_from_this(), &pool, work = std::move(work)]() mutable {
      if (self->connection_->all_.replies_full) return self->hold(pool, std::move(work));
      try {
        work();
      } catch (const std::exception&) {
        self->reject(current_error());
      }
    });
  }

  void visit(std::function<void(Connection&)> action, std::function<void()> if_left = {}) {
    asio::post(connection_->all_.network,
               [to = connection_, serial = serial_, action = std::move(action),
                if_left = std::move(if_left)] {
                 if (to->phase_ == Phase::closed || to->timed_out_) {
                   if (if_left) if_left();
                 } else if (to->serial_ == serial) {
                   action(*to);
                 }
               });
  }

 private:
  void hold(asio::thread_pool& pool, std::function<void()> work) {
    Connections& all = connection_->all_;
    std::function resume = [self = shared_from_this(), &pool, work = std::move(work)]() mutable {
      self->run_on(pool, std::move(work));
    };
    asio::post(all.network, [&all, resume = std::move(resume)]() mutable {
      if (!all.replies_full) return resume();
      all.held_work.push_back(std::move(resume));
    });
  }

  std::shared_ptr<Connection> connection_;
  std::uint64_t serial_;
};

Connection::Connection(Tcp::socket socket, Connections& all)
    : socket_(std::move(socket)),
      all_(all),
      spare_(all.open.size() >= all.limits.connections),
      from_own_user_(peer_user(socket_.native_handle()) == ::geteuid()) {}

void Connection::await_request() {
  parser_.emplace(all_.limits.head_bytes);
  head_ = {};
  status_ = 0;
  received_ = 0;
  keep_alive_ = sends_events_ = false;
  enter(Phase::head);
  receive();
}

bool Connection::is_too_slow() const {
  const bool servers_turn = phase_ == Phase::waiting || phase_ == Phase::replying || consuming_;
  if (servers_turn && !writing_) return false;
  const ServerLimits& limits = all_.limits;
  const bool in_the_way = all_.open.size() >= limits.connections ||
                          (head_memory_ > 0 && all_.heads > limits.head_memory) ||
                          (claim_.granted && !claim_.lane->waiting.empty()) ||
                          (unsent_replies_ > 0 && all_.replies_full) ||
                          (unsent_events_ > 0 && all_.unsent_events > limits.stream_memory);
  return Clock::now() - waiting_since_ > (in_the_way ? limits.patience_when_full : limits.patience);
}

void Connection::watch_reply() {
  const auto now = Clock::now();
  if (streaming_ && !writing_ && now - waiting_since_ >= all_.limits.stream_silence) {
    send_in_turn(comment_bytes(parser_->reads_chunks()));
  }
  if (status_ != 0 || !intake_.time_limit || now - admitted_ < *intake_.time_limit) return;
  timed_out_ = true;
  keep_alive_ = false;
  if (on_disconnect_) std::exchange(on_disconnect_, {})();
  reject({504, fmt::format("the answer was not ready within the limit of {} s; stream it, or ask "
                           "for fewer tokens",
                           intake_.time_limit->count())});
}

void Connection::close() {
  if (phase_ == Phase::closed) return;
  if (phase_ == Phase::replying) end_reply(client_left);
  if (on_disconnect_) std::exchange(on_disconnect_, {})();
  ErrorCode ignored;
  std::ignore = socket_.close(ignored);
  intake_ = {};
  give_up_claim();
  std::string().swap(queued_);  // a handler may keep this object for long
  std::string().swap(sending_);
  enter(Phase::closed);
  all_.open.erase(weak_from_this().lock());
}

void Connection::enter(Phase phase) {
  const auto busy = [](Phase at) { return at == Phase::replying || at == Phase::flushing; };
  all_.replying += static_cast<int>(busy(phase)) - static_cast<int>(busy(phase_));
  phase_ = phase;
  if (!writing_) waiting_since_ = Clock::now();
  count_buffers();
}

void Connection::count_buffers() {
  const auto recount = [&](Bytes& total, Bytes& own, Bytes now) {
    if (phase_ == Phase::closed) now = 0;
    total += now - std::exchange(own, now);
  };
  const Bytes head = static_cast<Bytes>(sizeof *this) + parser_->head_memory() + std::ssize(input_);
  recount(all_.heads, head_memory_, std::max<Bytes>(0, head - ServerLimits::memory_per_connection));
  const Bytes unsent = std::ssize(queued_) + std::ssize(sending_);
  recount(all_.unsent_events, unsent_events_, sends_events_ ? 2 * unsent : 0);  // strings double
  recount(all_.unsent_replies, unsent_replies_, sends_events_ ? 0 : unsent);
  all_.replies_full = all_.unsent_replies > all_.limits.reply_memory;
  if (all_.replies_full) return;
  for (const auto& resume : std::exchange(all_.held_work, {})) resume();
}

void Connection::claim_body_memory() {
  const ServerLimits& limits = all_.limits;
  const Bytes size = parser_->sends_chunks() ? std::min(intake_.body_limit, limits.max_body())
                                             : static_cast<Bytes>(parser_->stated_length());
  if (size == 0) return enter(Phase::body);
  if (intake_.keyless && all_.keyless + size > limits.keyless_memory) {
    throw HttpError(429, "too many bodies without a key; send `Authorization: Bearer KEY`");
  }
  Lane& bodies = size > limits.max_small_body() ? all_.large_bodies : all_.small_bodies;
  claim_ = intake_.consume ? Claim{&all_.uploads, ServerLimits::memory_per_upload}
                           : Claim{&bodies, size, intake_.keyless};
  if (claim_.keyless) all_.keyless += size;
  enter(Phase::waiting);
  claim_.lane->waiting.push_back(shared_from_this());
  grant(*claim_.lane);
}

void Connection::grant(Lane& lane) {
  while (!lane.waiting.empty() && lane.used + lane.waiting.front()->claim_.size <= lane.capacity) {
    const auto next = std::move(lane.waiting.front());
    lane.waiting.pop_front();
    lane.used += next->claim_.size;
    next->claim_.granted = true;
    next->enter(Phase::body);
    if (next->head_.header("expect") == "100-continue") next->send("HTTP/1.1 100 Continue\r\n\r\n");
    asio::post(all_.network, [next] { next->receive(); });
  }
}

void Connection::release(const Claim& claim) {
  if (!claim.lane) return;
  if (claim.keyless) all_.keyless -= claim.size;
  if (claim.granted) claim.lane->used -= claim.size;
  grant(*claim.lane);
}

// For a request that ends before it reaches its handler.
void Connection::give_up_claim() {
  const Claim claim = std::exchange(claim_, {});
  if (!claim.lane) return;
  parser_->take_body();
  if (!claim.granted) std::erase(claim.lane->waiting, shared_from_this());
  release(claim);
}

void Connection::receive() {
  try {
    while ((phase_ == Phase::head || phase_ == Phase::body) && !consuming_ && parse_some()) {
    }
    input_.shrink_to_fit();
    count_buffers();
    if (phase_ == Phase::head) check_head_memory();
  } catch (const std::exception&) {
    reject(current_error());
  }
  if (reading_ || room_to_read() <= 0) return;
  reading_ = true;
  socket_.async_wait(Tcp::socket::wait_read, [self = shared_from_this()](ErrorCode) {
    self->reading_ = false;
    self->read_some();
  });
}

Bytes Connection::room_to_read() const {
  if (phase_ == Phase::closed) return 0;
  if (phase_ == Phase::head) return read_ahead_bytes;
  const bool takes_all = phase_ == Phase::lingering || (phase_ == Phase::body && !consuming_);
  return (takes_all ? std::ssize(all_.block) : read_ahead_bytes) - std::ssize(input_);
}

void Connection::read_some() {
  const Bytes room = room_to_read();
  if (room <= 0) return;
  ErrorCode error;
  const std::size_t size = socket_.read_some(asio::buffer(all_.block, room), error);
  if (error && error != asio::error::would_block) return close();
  if (phase_ != Phase::lingering) input_.append(all_.block.data(), size);
  receive();
}

// Returns whether there may be more to do without reading.
bool Connection::parse_some() {
  if (intake_.consume && parser_->body_size() >= (parser_->done() ? 1 : upload_piece_bytes)) {
    consume(parser_->take_body());
    return false;
  }
  if (parser_->done()) {
    dispatch(parser_->take_body());
    return false;
  }
  const Bytes before = parser_->body_size();
  if (input_.empty() || !parser_->read(input_)) return false;
  if (phase_ == Phase::body) count_body(parser_->body_size() - before);
  if (phase_ == Phase::head && parser_->has_head()) admit();
  return true;
}

void Connection::check_head_memory() const {
  if (head_memory_ > 0 && all_.heads > all_.limits.head_memory) {
    throw HttpError(429, "the server has no memory left for requests with long heads");
  }
}

void Connection::admit() {
  count_buffers();
  head_ = parser_->head();
  head_.from_own_user = from_own_user_;
  keep_alive_ = parser_->keeps_alive() && !spare_;
  check_head_memory();
  intake_ = all_.handler.admit(head_);
  admitted_ = Clock::now();
  if (spare_ && !intake_.quick) {
    throw HttpError(429, fmt::format("over {} connections are open", all_.limits.connections));
  }
  check_body_size(parser_->stated_length());
  claim_body_memory();
}

void Connection::check_body_size(std::uint64_t size) const {
  if (std::cmp_greater(size, intake_.body_limit)) {
    throw HttpError(413, fmt::format("the body is over {} bytes", intake_.body_limit));
  }
  if (!intake_.consume && std::cmp_greater(size, all_.limits.max_body())) {
    refuse_for_memory(fmt::format("is over {} bytes", all_.limits.max_body()));
  }
}

void Connection::refuse_for_memory(std::string_view cause) const {
  if (all_.limits.provisional) throw HttpError(503, "the model is still loading");
  throw HttpError(413, fmt::format("the body {}, which is more than the server has memory for; "
                                   "send less at a time, or raise --max-memory",
                                   cause));
}

void Connection::count_body(Bytes more) {
  if ((received_ + more) / slice_bytes > received_ / slice_bytes) waiting_since_ = Clock::now();
  received_ += more;
  check_body_size(received_);
}

void Connection::consume(std::string delta) {
  consuming_ = true;
  const auto handle = std::make_shared<Handle>(*this);
  handle->defer([handle, consume = intake_.consume, delta = std::move(delta)] {
    consume(delta);
    handle->visit([](Connection& self) {
      self.consuming_ = false;
      self.waiting_since_ = Clock::now();
      self.receive();
    });
  });
}

void Connection::dispatch(std::string body) {
  const Bytes memory = ServerLimits::memory_to_handle(body);
  if (memory > all_.limits.large_handler_memory) {
    refuse_for_memory(fmt::format("holds JSON that would take over {}",
                                  format_size(all_.limits.large_handler_memory)));
  }
  enter(Phase::replying);
  // The body's memory is free once the handler has let go of the request.
  const auto free_request = [self = shared_from_this(),
                             claim = std::exchange(claim_, {})](const HttpRequest* request) {
    delete request;
    asio::post(self->all_.network, [self, claim] { self->release(claim); });
  };
  std::shared_ptr<HttpRequest> request(new HttpRequest(head_), free_request);
  request->body = std::move(body);
  const auto exchange = std::make_shared<Handle>(*this);
  if (intake_.quick) return intake_.handle(*request, exchange);
  exchange->run_on(memory > all_.limits.small_handler_memory ? all_.large_handler : all_.handlers,
                   [exchange, handle = intake_.handle, request = std::move(request)] {
                     handle(*request, exchange);
                   });
}

void Connection::begin_reply(int status) {
  status_ = status;
  keep_alive_ = keep_alive_ && parser_->done();
}

void Connection::send_reply(HttpReply reply) {
  const Bytes size = reply.file ? reply.file->size() : std::ssize(reply.body);
  begin_reply(reply.status);
  queued_ += reply_head(reply, size, keep_alive_);
  const bool wants_body = parser_->wants_reply_body();
  if (wants_body && reply.file) return send_file(reply.file, 0, size);
  end_reply(status_);
  if (wants_body) queued_ = std::move(reply.body.insert(0, queued_));  // no second copy of it
  send("");
}

// Reads the next slice only when the client has taken the one before.
void Connection::send_file(const std::shared_ptr<const File>& file, Bytes offset, Bytes size) {
  if (offset == size) {
    end_reply(status_);
  } else {
    when_sent_ = [handle = std::make_shared<Handle>(*this), file, offset, size] {
      handle->defer([=] {
        std::string slice(std::min(slice_bytes, size - offset), '\0');
        file->read(offset, std::as_writable_bytes(std::span(slice)));
        handle->visit([file, offset, size, slice = std::move(slice)](Connection& self) {
          self.queued_ += slice;
          self.send_file(file, offset + std::ssize(slice), size);
        });
      });
    };
  }
  send("");
}

void Connection::begin_events() {
  if (std::exchange(streaming_, true)) return;
  sends_events_ = true;
  begin_reply(200);
  send_in_turn(events_head(parser_->reads_chunks(), keep_alive_));
}

void Connection::send_event(std::string_view data) {
  begin_events();
  send_in_turn(event_bytes(data, parser_->reads_chunks()));
}

void Connection::end_events() {
  end_reply(status_);
  send_in_turn(events_end(parser_->reads_chunks()));
}

void Connection::reject(const HttpError& error) {
  if (status_ != 0 && !streaming_) return close();
  const HttpReply reply = all_.handler.describe(head_, error);
  if (!streaming_) return send_reply(reply);
  send_event(reply.body);
  status_ = reply.status;
  end_events();
}

void Connection::end_reply(int status) {
  all_.handler.record(head_, status);
  if (status != client_left) on_disconnect_ = {};
  ++serial_;
  intake_ = {};
  give_up_claim();
  when_sent_ = {};
  received_ = 0;
  streaming_ = consuming_ = false;
  enter(Phase::flushing);
}

void Connection::send(std::string_view bytes) {
  queued_ += bytes;
  if (!writing_) write_slice();
  count_buffers();
}

// One step of the engine has an event for every stream. Writing a few streams at a time lets
// other requests in between, and the events of a stream that waits share one write.
void Connection::send_in_turn(std::string_view bytes) {
  queued_ += bytes;
  count_buffers();
  if (writing_ || std::exchange(awaiting_turn_, true)) return;
  if (all_.streams_to_write.empty()) write_streams_soon();
  all_.streams_to_write.push_back(shared_from_this());
}

// The engine does not wait for readers. A stream that is dropped lacks its last chunk, which
// clients report as an error.
void Connection::drop_slowest_streams() {
  while (all_.unsent_events > all_.limits.stream_memory) {
    const auto backlog = [](const auto& open) { return open->unsent_events_; };
    const std::shared_ptr slowest = *std::ranges::max_element(all_.open, {}, backlog);
    pollfd writable{.fd = slowest->socket_.native_handle(), .events = POLLOUT};
    if (::poll(&writable, 1, 0) != 0) return;  // it is only waiting for its turn
    slowest->close();
  }
}

void Connection::write_streams_soon() {
  asio::post(all_.network, [self = shared_from_this()] {
    auto& line = self->all_.streams_to_write;
    for (int i = 0; i < streams_per_turn && !line.empty(); ++i) {
      line.front()->awaiting_turn_ = false;
      if (line.front()->phase_ != Phase::closed) line.front()->send("");
      line.pop_front();
    }
    if (!line.empty()) self->write_streams_soon();
  });
}

void Connection::write_slice() {
  if (sent_ == sending_.size()) {
    std::exchange(queued_, {}).swap(sending_);
    sent_ = 0;
    count_buffers();
  }
  writing_ = !sending_.empty();
  if (!writing_) return on_all_sent();
  waiting_since_ = Clock::now();
  asio::async_write(socket_, asio::buffer(asio::buffer(sending_) + sent_, slice_bytes),
                    [self = shared_from_this()](ErrorCode error, std::size_t size) {
                      if (error || self->phase_ == Phase::closed) return self->close();
                      self->sent_ += size;
                      self->write_slice();
                    });
}

void Connection::on_all_sent() {
  if (when_sent_) std::exchange(when_sent_, {})();
  if (phase_ != Phase::flushing) return;
  if (keep_alive_) return await_request();
  ErrorCode ignored;
  std::ignore = socket_.shutdown(Tcp::socket::shutdown_send, ignored);
  input_.clear();
  enter(Phase::lingering);
  receive();
}

}  // namespace spillway
