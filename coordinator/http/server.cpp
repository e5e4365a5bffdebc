// The only file that sees Asio and Beast, which are slow to compile.
#include "coordinator/http/server.h"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <optional>
#include <thread>
#include <unordered_set>
#include <utility>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "base/error.h"
#include "base/log.h"

namespace spillway {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using Tcp = asio::ip::tcp;
using ErrorCode = boost::system::error_code;
using Clock = std::chrono::steady_clock;
using Parser = http::request_parser<http::string_body>;

constexpr std::size_t handler_threads = 4;
constexpr std::size_t slice_bytes = 64 * kib;
constexpr int streams_per_turn = 16;
// Past the limit, this many connections are still accepted, to be told 429 or answered /health.
constexpr std::size_t spare_connections = 128;
constexpr std::size_t other_descriptors = 512;
constexpr std::chrono::milliseconds sweep_period{250};
constexpr int client_left = 499;  // nginx's status for it

class Connection;

// What connections share. The counts belong to the network thread.
struct Shared {
  HttpHandler& handler;
  ServerLimits limits;
  std::unordered_set<std::shared_ptr<Connection>> connections;
  std::deque<std::shared_ptr<Connection>> streams_to_write;
  Bytes buffered = 0;
  Bytes keyless = 0;
  std::atomic<int> replying = 0;

  bool buffers_full() const { return buffered > limits.buffered_bytes; }
  bool full() const { return buffers_full() || connections.size() >= limits.connections; }
};

struct Threads {
  asio::io_context network{1};
  asio::thread_pool handlers{handler_threads};
};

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

HttpRequest head_of(const Parser::value_type& message) {
  const auto text = [](auto view) { return std::string(view.data(), view.size()); };
  const std::string target = text(message.target());
  const std::size_t mark = std::min(target.find('?'), target.size());
  HttpRequest head{.method = text(message.method_string()),
                   .path = target.substr(0, mark),
                   .query = target.substr(std::min(mark + 1, target.size()))};
  if (head.method == "HEAD") head.method = "GET";
  for (const auto& field : message) {
    std::string name = text(field.name_string());
    for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
    head.headers[name] = text(field.value());
  }
  return head;
}

// One client, one request at a time, all on the network thread. A read is always pending, which
// is how a client that leaves is noticed while its request waits.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Tcp::socket socket, Shared& shared, Threads& threads)
      : socket_(std::move(socket)),
        shared_(shared),
        threads_(threads),
        spare_(shared.connections.size() >= shared.limits.connections) {}

  void await_request() {
    parser_.emplace();
    parser_->header_limit(shared_.limits.head_bytes);
    parser_->body_limit(std::numeric_limits<std::uint64_t>::max());  // the intake's is checked
    head_ = {};
    status_ = 0;
    received_ = 0;
    keep_alive_ = false;
    enter(Phase::head);
    receive();
  }

  bool has_waited(Clock::duration patience) const {
    const bool clients_turn = writing_ || (phase_ != Phase::replying && !consuming_);
    return clients_turn && Clock::now() - waiting_since_ > patience;
  }

  void close() {
    if (phase_ == Phase::closed) return;
    if (phase_ == Phase::replying) end_reply(client_left);
    if (on_disconnect_) std::exchange(on_disconnect_, {})();
    ErrorCode ignored;
    std::ignore = socket_.close(ignored);
    intake_ = {};
    enter(Phase::closed);
    shared_.connections.erase(weak_from_this().lock());
  }

 private:
  enum class Phase {
    head,
    body,
    replying,
    flushing,   // the reply has ended but is not all sent
    lingering,  // closing with unread input would make the client lose the reply
    closed,
  };

  // Carries a handler's calls to the network thread, while its request is still the current one.
  class Handle : public Exchange, public std::enable_shared_from_this<Handle> {
   public:
    explicit Handle(Connection& connection)
        : connection_(connection.shared_from_this()), serial_(connection.serial_) {}

    void reply(HttpReply reply) override {
      visit([reply = std::move(reply)](Connection& to) { to.send_reply(reply); });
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
      asio::post(connection_->threads_.handlers,
                 [self = shared_from_this(), work = std::move(work)] {
                   try {
                     work();
                   } catch (const std::exception&) {
                     self->reject(current_error());
                   }
                 });
    }

    void visit(std::function<void(Connection&)> action, std::function<void()> if_left = {}) {
      asio::post(connection_->threads_.network,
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

  void enter(Phase phase) {
    const auto busy = [](Phase at) { return at == Phase::replying || at == Phase::flushing; };
    shared_.replying += static_cast<int>(busy(phase)) - static_cast<int>(busy(phase_));
    phase_ = phase;
    if (!writing_) waiting_since_ = Clock::now();
    count_buffers();
  }

  void count_buffers() {
    const Bytes body = intake_.consume ? 0 : received_;
    const Bytes now =
        phase_ == Phase::closed ? 0 : body + std::ssize(queued_) + std::ssize(sending_);
    shared_.buffered += now - std::exchange(buffered_, now);
    const Bytes keyless = intake_.keyless ? body : 0;
    shared_.keyless += keyless - std::exchange(keyless_, keyless);
  }

  // Receiving.

  void receive() {
    try {
      while ((phase_ == Phase::head || phase_ == Phase::body) && !consuming_ && parse_some()) {
      }
    } catch (const std::exception&) {
      reject(current_error());
    }
    if (reading_ || phase_ == Phase::closed || input_.size() > slice_bytes) return;
    reading_ = true;
    socket_.async_read_some(asio::buffer(block_),
                            [self = shared_from_this()](ErrorCode error, std::size_t size) {
                              self->on_read(error, size);
                            });
  }

  void on_read(ErrorCode error, std::size_t size) {
    reading_ = false;
    if (error) return close();
    if (phase_ != Phase::lingering) input_.append(block_.data(), size);
    receive();
  }

  // Returns whether there may be more to do without reading.
  bool parse_some() {
    std::string& body = parser_->get().body();
    if (intake_.consume && body.size() >= (parser_->is_done() ? 1 : slice_bytes)) {
      consume(std::exchange(body, {}));
      return false;
    }
    if (parser_->is_done()) {
      dispatch(std::exchange(body, {}));
      return false;
    }
    if (input_.empty()) return false;

    ErrorCode error;
    const std::size_t before = body.size();
    const std::size_t used = parser_->put(asio::buffer(input_), error);
    input_.erase(0, used);
    if (error == http::error::header_limit) {
      throw HttpError(431, fmt::format("the head is over {} bytes", shared_.limits.head_bytes));
    }
    if (error && error != http::error::need_more) refuse("malformed HTTP: {}", error.message());
    if (phase_ == Phase::body) count_body(body.size() - before);
    if (phase_ == Phase::head && parser_->is_header_done()) admit();
    return used > 0;
  }

  void admit() {
    const auto& message = parser_->get();
    head_ = head_of(message);
    keep_alive_ = message.version() >= 11 && message.keep_alive() && !spare_;
    intake_ = shared_.handler.admit(head_);
    if (spare_ && !intake_.quick) {
      throw HttpError(429, fmt::format("over {} connections are open", shared_.limits.connections));
    }
    check_body_size(parser_->content_length().value_or(0));
    enter(Phase::body);
    if (head_.header("expect") == "100-continue") send("HTTP/1.1 100 Continue\r\n\r\n");
  }

  void check_body_size(std::uint64_t size) const {
    if (std::cmp_greater(size, intake_.body_limit)) {
      throw HttpError(413, fmt::format("the body is over {} bytes", intake_.body_limit));
    }
  }

  void count_body(std::size_t more) {
    if ((received_ + more) / slice_bytes > received_ / slice_bytes) waiting_since_ = Clock::now();
    received_ += static_cast<Bytes>(more);
    check_body_size(received_);
    count_buffers();
    if (shared_.buffers_full()) throw HttpError(429, "the server's buffers are full");
    if (intake_.keyless && shared_.keyless > shared_.limits.keyless_bytes) {
      throw HttpError(429, "too many bodies without a key; send `Authorization: Bearer KEY`");
    }
  }

  void consume(std::string piece) {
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

  void dispatch(std::string body) {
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

  void queue_head(const HttpReply& reply, std::string_view framing) {
    status_ = reply.status;
    keep_alive_ = keep_alive_ && parser_->is_done();
    const auto reason = http::obsolete_reason(http::int_to_status(status_));
    queued_ += fmt::format(
        "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nCache-Control: no-store\r\n"
        "X-Content-Type-Options: nosniff\r\n{}{}",
        status_, std::string_view(reason.data(), reason.size()), reply.content_type, framing,
        keep_alive_ ? "" : "Connection: close\r\n");
    for (const auto& [name, value] : reply.headers)
      queued_ += fmt::format("{}: {}\r\n", name, value);
    queued_ += "\r\n";
  }

  void send_reply(const HttpReply& reply) {
    const Bytes size = reply.file ? reply.file->size() : std::ssize(reply.body);
    queue_head(reply, fmt::format("Content-Length: {}\r\n", size));
    const bool wants_body = parser_->get().method() != http::verb::head;
    if (wants_body && reply.file) return send_file(reply.file, 0, size);
    end_reply(status_);
    send(wants_body ? std::string_view(reply.body) : "");
  }

  // Reads the next slice only when the client has taken the one before.
  void send_file(const std::shared_ptr<const File>& file, Bytes offset, Bytes size) {
    if (offset == size) {
      end_reply(status_);
    } else {
      when_sent_ = [handle = std::make_shared<Handle>(*this), file, offset, size] {
        handle->defer([=] {
          std::string slice(std::min<Bytes>(4 * slice_bytes, size - offset), '\0');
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

  // Without keep-alive, closing marks the end, which HTTP/1.0 understands too.
  void send_event(std::string_view data) {
    if (status_ == 0) {
      streaming_ = true;
      queue_head({.content_type = "text/event-stream", .headers = {{"X-Accel-Buffering", "no"}}},
                 keep_alive_ ? "Transfer-Encoding: chunked\r\n" : "");
    }
    const std::string event = fmt::format("data: {}\n\n", data);
    send_in_turn(keep_alive_ ? fmt::format("{:x}\r\n{}\r\n", event.size(), event) : event);
  }

  void end_events() {
    end_reply(status_);
    send_in_turn(keep_alive_ ? "0\r\n\r\n" : "");
  }

  void reject(const HttpError& error) {
    if (status_ != 0 && !streaming_) return close();
    const HttpReply reply = shared_.handler.describe(head_, error);
    if (!streaming_) return send_reply(reply);
    send_event(reply.body);
    status_ = reply.status;
    end_events();
  }

  void end_reply(int status) {
    shared_.handler.record(head_, status);
    if (status != client_left) on_disconnect_ = {};
    ++serial_;
    intake_ = {};
    when_sent_ = {};
    received_ = 0;
    streaming_ = consuming_ = false;
    enter(Phase::flushing);
  }

  void send(std::string_view bytes) {
    queued_ += bytes;
    if (!writing_) write_slice();
    count_buffers();
  }

  // One step of the engine has an event for every stream. Writing a few streams at a time lets
  // other requests in between, and the events of a stream that waits share one write.
  void send_in_turn(std::string_view bytes) {
    queued_ += bytes;
    count_buffers();
    if (writing_ || std::exchange(awaiting_turn_, true)) return;
    if (shared_.streams_to_write.empty()) write_streams_soon();
    shared_.streams_to_write.push_back(shared_from_this());
  }

  void write_streams_soon() {
    asio::post(threads_.network, [self = shared_from_this()] {
      auto& line = self->shared_.streams_to_write;
      for (int i = 0; i < streams_per_turn && !line.empty(); ++i) {
        line.front()->awaiting_turn_ = false;
        if (line.front()->phase_ != Phase::closed) line.front()->send("");
        line.pop_front();
      }
      if (!line.empty()) self->write_streams_soon();
    });
  }

  void write_slice() {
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

  void on_all_sent() {
    if (when_sent_) std::exchange(when_sent_, {})();
    if (phase_ != Phase::flushing) return;
    if (keep_alive_) return await_request();
    ErrorCode ignored;
    std::ignore = socket_.shutdown(Tcp::socket::shutdown_send, ignored);
    input_.clear();
    std::string().swap(parser_->get().body());  // of a rejected request, and no longer counted
    enter(Phase::lingering);
    receive();
  }

  Tcp::socket socket_;
  Shared& shared_;
  Threads& threads_;
  const bool spare_;
  Phase phase_ = Phase::head;
  Clock::time_point waiting_since_;
  Bytes buffered_ = 0;  // this connection's part of the shared count
  Bytes keyless_ = 0;   // likewise

  std::array<char, 8 * kib> block_;
  std::string input_;
  std::optional<Parser> parser_;
  HttpRequest head_;
  Intake intake_;
  Bytes received_ = 0;  // of the body
  bool reading_ = false;
  bool consuming_ = false;

  std::uint64_t serial_ = 0;  // of the request
  int status_ = 0;            // until the reply's head is queued
  bool keep_alive_ = false;
  bool streaming_ = false;
  std::function<void()> on_disconnect_;
  std::function<void()> when_sent_;
  std::string queued_;
  std::string sending_;
  std::size_t sent_ = 0;
  bool writing_ = false;
  bool awaiting_turn_ = false;
};

std::vector<asio::ip::address> addresses_of(const std::string& host) {
  asio::io_context context;
  ErrorCode error;
  std::vector<asio::ip::address> addresses;
  for (const auto& entry :
       Tcp::resolver(context).resolve(host, "0", Tcp::resolver::numeric_service, error)) {
    addresses.push_back(entry.endpoint().address());
  }
  if (error) refuse("cannot find the address of {}: {}", host, error.message());
  std::ranges::sort(addresses, std::less());  // IPv4 first, which more clients try
  return addresses;
}

// Raises the limit on open files, often 1024, and returns how many connections it leaves room for.
std::size_t room_for_connections() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur - std::min(limit.rlim_cur / 2, spare_connections + other_descriptors);
}

}  // namespace

class HttpServer::Listener {
 public:
  Listener(const std::string& host, int port, HttpHandler& handler, ServerLimits limits)
      : shared_{handler, limits} {
    shared_.limits.connections = std::min(limits.connections, room_for_connections());
    if (port < 0 || port > 65535) refuse("there is no port {}", port);
    try {
      acceptor_ = Tcp::acceptor(threads_.network, Tcp::endpoint(addresses_of(host).front(), port));
      endpoint_ = acceptor_.local_endpoint();
    } catch (const boost::system::system_error& error) {
      refuse("cannot listen on {} port {}: {}", host, port, error.code().message());
    }
  }

  void start() {
    sweep();
    thread_ = std::thread([this] { threads_.network.run(); });
  }

  void stop(std::chrono::milliseconds grace) {
    if (!thread_.joinable()) return;
    const auto deadline = Clock::now() + grace;
    while (shared_.replying > 0 && Clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    threads_.network.stop();
    thread_.join();
    threads_.handlers.stop();
    threads_.handlers.join();
    ErrorCode ignored;
    std::ignore = acceptor_.close(ignored);
    for (const auto& connection : std::exchange(shared_.connections, {})) connection->close();
  }

  const Tcp::endpoint& endpoint() const { return endpoint_; }

 private:
  // Pauses until the next sweep when descriptors run out; the kernel keeps those who wait.
  void accept() {
    accepting_ = shared_.connections.size() < shared_.limits.connections + spare_connections;
    if (!accepting_) return;
    acceptor_.async_accept([this](ErrorCode error, Tcp::socket socket) {
      accepting_ = !error;
      if (error) return warn("cannot accept a connection: {}", error.message());
      std::ignore = socket.set_option(Tcp::no_delay(true), error);
      const auto connection = std::make_shared<Connection>(std::move(socket), shared_, threads_);
      shared_.connections.insert(connection);
      connection->await_request();
      accept();
    });
  }

  void sweep() {
    const auto patience =
        shared_.full() ? shared_.limits.patience_when_full : shared_.limits.patience;
    std::vector<std::shared_ptr<Connection>> slow;
    std::ranges::copy_if(shared_.connections, std::back_inserter(slow),
                         [&](const auto& connection) { return connection->has_waited(patience); });
    for (const auto& connection : slow) connection->close();
    if (!accepting_) accept();
    timer_.expires_after(sweep_period);
    timer_.async_wait([this](ErrorCode) { sweep(); });
  }

  Threads threads_;
  Shared shared_;
  Tcp::acceptor acceptor_{threads_.network};
  Tcp::endpoint endpoint_;
  asio::steady_timer timer_{threads_.network};
  bool accepting_ = false;
  std::thread thread_;
};

HttpServer::HttpServer(const std::string& host, int port, HttpHandler& handler, ServerLimits limits)
    : listener_(std::make_unique<Listener>(host, port, handler, limits)) {}

HttpServer::~HttpServer() { stop({}); }

void HttpServer::start() { listener_->start(); }

void HttpServer::stop(std::chrono::milliseconds grace) { listener_->stop(grace); }

int HttpServer::port() const { return listener_->endpoint().port(); }

std::string HttpServer::url() const {
  const auto address = listener_->endpoint().address();
  const std::string host = address.to_string();
  return fmt::format("http://{}:{}", address.is_v6() ? "[" + host + "]" : host, port());
}

bool HttpServer::is_loopback(const std::string& host) {
  return std::ranges::all_of(addresses_of(host), &asio::ip::address::is_loopback);
}

}  // namespace spillway
