#include "coordinator/http/connection.h"

#include <boost/asio/post.hpp>
#include <boost/asio/write.hpp>

#include "base/error.h"

namespace spillway {
namespace {

namespace asio = boost::asio;
using Tcp = asio::ip::tcp;
using ErrorCode = boost::system::error_code;

constexpr Bytes slice_bytes = 64 * kib;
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
    visit([reply = std::move(reply)](Connection& to) { to.send_reply(reply); });
  }
  void begin_events() override {
    visit([](Connection& to) { to.begin_events(); });
  }
  void send_event(std::string_view data) override {
    visit([data = std::string(data)](Connection& to) { to.send_event(data); });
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
    asio::post(connection_->all_.handlers, [self = shared_from_this(), work = std::move(work)] {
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
                 if (to->phase_ == Phase::closed) {
                   if (if_left) if_left();
                 } else if (to->serial_ == serial) {
                   action(*to);
                 }
               });
  }

 private:
  std::shared_ptr<Connection> connection_;
  std::uint64_t serial_;
};

Connection::Connection(Tcp::socket socket, Connections& all)
    : socket_(std::move(socket)), all_(all), spare_(all.open.size() >= all.limits.connections) {}

void Connection::await_request() {
  parser_.emplace(all_.limits.head_bytes);
  head_ = {};
  status_ = 0;
  received_ = 0;
  keep_alive_ = false;
  enter(Phase::head);
  receive();
}

bool Connection::has_waited(Clock::duration patience) const {
  const bool clients_turn = writing_ || (phase_ != Phase::replying && !consuming_);
  return clients_turn && Clock::now() - waiting_since_ > patience;
}

void Connection::close() {
  if (phase_ == Phase::closed) return;
  if (phase_ == Phase::replying) end_reply(client_left);
  if (on_disconnect_) std::exchange(on_disconnect_, {})();
  ErrorCode ignored;
  std::ignore = socket_.close(ignored);
  intake_ = {};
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
  const Bytes body = intake_.consume ? 0 : received_;
  const Bytes now = phase_ == Phase::closed ? 0 : body + std::ssize(queued_) + std::ssize(sending_);
  all_.buffered += now - std::exchange(buffered_, now);
  const Bytes keyless = intake_.keyless ? body : 0;
  all_.keyless += keyless - std::exchange(keyless_, keyless);
}

// Receiving.

void Connection::receive() {
  try {
    while ((phase_ == Phase::head || phase_ == Phase::body) && !consuming_ && parse_some()) {
    }
  } catch (const std::exception&) {
    reject(current_error());
  }
  if (reading_ || phase_ == Phase::closed || std::ssize(input_) > slice_bytes) return;
  reading_ = true;
  socket_.async_read_some(asio::buffer(block_),
                          [self = shared_from_this()](ErrorCode error, std::size_t size) {
                            self->reading_ = false;
                            if (error) return self->close();
                            if (self->phase_ != Phase::lingering)
                              self->input_.append(self->block_.data(), size);
                            self->receive();
                          });
}

// Returns whether there may be more to do without reading.
bool Connection::parse_some() {
  if (intake_.consume && parser_->body_size() >= (parser_->done() ? 1 : slice_bytes)) {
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

void Connection::admit() {
  head_ = parser_->head();
  keep_alive_ = parser_->keeps_alive() && !spare_;
  intake_ = all_.handler.admit(head_);
  if (spare_ && !intake_.quick) {
    throw HttpError(429, fmt::format("over {} connections are open", all_.limits.connections));
  }
  check_body_size(parser_->stated_length());
  enter(Phase::body);
  if (head_.header("expect") == "100-continue") send("HTTP/1.1 100 Continue\r\n\r\n");
}

void Connection::check_body_size(std::uint64_t size) const {
  if (std::cmp_greater(size, intake_.body_limit)) {
    throw HttpError(413, fmt::format("the body is over {} bytes", intake_.body_limit));
  }
}

void Connection::count_body(Bytes more) {
  if ((received_ + more) / slice_bytes > received_ / slice_bytes) waiting_since_ = Clock::now();
  received_ += more;
  check_body_size(received_);
  count_buffers();
  if (all_.buffers_full()) throw HttpError(429, "the server's buffers are full");
  if (intake_.keyless && all_.keyless > all_.limits.keyless_bytes) {
    throw HttpError(429, "too many bodies without a key; send `Authorization: Bearer KEY`");
  }
}

void Connection::consume(std::string piece) {
  consuming_ = true;
  const auto handle = std::make_shared<Handle>(*this);
  handle->defer([handle, consume = intake_.consume, piece = std::move(piece)] {
    consume(piece);
    handle->visit([](Connection& self) {
      self.consuming_ = false;
      self.waiting_since_ = Clock::now();
      self.receive();
    });
  });
}

void Connection::dispatch(std::string body) {
  enter(Phase::replying);
  HttpRequest request = head_;
  request.body = std::move(body);
  const auto exchange = std::make_shared<Handle>(*this);
  if (intake_.quick) return intake_.handle(request, exchange);
  exchange->defer([exchange, handle = intake_.handle, request = std::move(request)] {
    handle(request, exchange);
  });
}

// Replying.

void Connection::begin_reply(int status) {
  status_ = status;
  keep_alive_ = keep_alive_ && parser_->done();
}

void Connection::send_reply(const HttpReply& reply) {
  const Bytes size = reply.file ? reply.file->size() : std::ssize(reply.body);
  begin_reply(reply.status);
  queued_ += reply_head(reply, size, keep_alive_);
  const bool wants_body = parser_->wants_reply_body();
  if (wants_body && reply.file) return send_file(reply.file, 0, size);
  end_reply(status_);
  send(wants_body ? std::string_view(reply.body) : "");
}

// Reads the next slice only when the client has taken the one before.
void Connection::send_file(const std::shared_ptr<const File>& file, Bytes offset, Bytes size) {
  if (offset == size) {
    end_reply(status_);
  } else {
    when_sent_ = [handle = std::make_shared<Handle>(*this), file, offset, size] {
      handle->defer([=] {
        std::string slice(std::min(4 * slice_bytes, size - offset), '\0');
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
  begin_reply(200);
  send_in_turn(events_head(keep_alive_));
}

void Connection::keep_stream_alive() {
  if (streaming_ && !writing_ && Clock::now() - waiting_since_ >= all_.limits.stream_silence) {
    send_in_turn(comment_bytes(keep_alive_));
  }
}

void Connection::send_event(std::string_view data) {
  begin_events();
  send_in_turn(event_bytes(data, keep_alive_));
}

void Connection::end_events() {
  end_reply(status_);
  send_in_turn(events_end(keep_alive_));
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
  when_sent_ = {};
  received_ = 0;
  streaming_ = consuming_ = false;
  enter(Phase::flushing);
}

// Writing.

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
  parser_->take_body();  // of a rejected request, and no longer counted
  enter(Phase::lingering);
  receive();
}

}  // namespace spillway
