#include "server/server.h"

#include <sys/resource.h>

#include <algorithm>
#include <future>
#include <thread>
#include <utility>

#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

#include "base/error.h"
#include "base/log.h"
#include "server/connection.h"

namespace spillway {
namespace {

namespace asio = boost::asio;
using Tcp = asio::ip::tcp;
using ErrorCode = boost::system::error_code;

// Past the limit, this many connections are still accepted, to be told 429 or answered /health.
constexpr std::size_t spare_connections = 128;
constexpr std::size_t other_descriptors = 512;
constexpr std::chrono::milliseconds sweep_period{250};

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

// Raises the limit on open files, often 1024, and returns how many connections it allows.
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
      : all_{handler} {
    apply(limits);
    if (port < 0 || port > 65535) refuse("there is no port {}", port);
    try {
      acceptor_ = Tcp::acceptor(all_.network, Tcp::endpoint(addresses_of(host).front(), port));
      endpoint_ = acceptor_.local_endpoint();
    } catch (const boost::system::system_error& error) {
      refuse("cannot listen on {} port {}: {}", host, port, error.code().message());
    }
  }

  void start() {
    sweep();
    thread_ = std::thread([this] { all_.network.run(); });
  }

  void set_limits(const ServerLimits& limits) {
    std::packaged_task<void()> task([&] { apply(limits); });
    const std::future<void> applied = task.get_future();
    asio::post(all_.network, [task = std::move(task)]() mutable { task(); });
    applied.wait();
  }

  void stop(std::chrono::milliseconds grace) {
    if (!thread_.joinable()) return;
    const auto deadline = Connection::Clock::now() + grace;
    while (all_.replying > 0 && Connection::Clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    all_.network.stop();
    thread_.join();
    for (asio::thread_pool* pool : {&all_.handlers, &all_.large_handler}) {
      pool->stop();
      pool->join();
    }
    all_.held_work.clear();
    ErrorCode ignored;
    std::ignore = acceptor_.close(ignored);
    for (const auto& connection : std::exchange(all_.open, {})) connection->close();
  }

  const Tcp::endpoint& endpoint() const { return endpoint_; }

 private:
  void apply(const ServerLimits& limits) {
    all_.limits = limits;
    all_.limits.connections = std::min(limits.connections, room_for_connections());
    all_.small_bodies.capacity = limits.small_body_memory;
    all_.large_bodies.capacity = limits.large_body_memory;
    all_.uploads.capacity = limits.upload_memory;
  }

  // Pauses until the next sweep when descriptors run out; new clients wait in the listen backlog.
  void accept() {
    accepting_ = all_.open.size() < all_.limits.connections + spare_connections;
    if (!accepting_) return;
    acceptor_.async_accept([this](ErrorCode error, Tcp::socket socket) {
      accepting_ = !error;
      if (error) return warn("cannot accept a connection: {}", error.message());
      std::ignore = socket.set_option(Tcp::no_delay(true), error);
      std::ignore = socket.non_blocking(true, error);
      const auto connection = std::make_shared<Connection>(std::move(socket), all_);
      all_.open.insert(connection);
      connection->await_request();
      accept();
    });
  }

  void sweep() {
    for (const auto& connection : std::vector(all_.open.begin(), all_.open.end())) {
      if (connection->is_too_slow()) {
        connection->close();
      } else {
        connection->watch_reply();
      }
    }
    if (!accepting_) accept();
    timer_.expires_after(sweep_period);
    timer_.async_wait([this](ErrorCode) { sweep(); });
  }

  Connections all_;
  Tcp::acceptor acceptor_{all_.network};
  Tcp::endpoint endpoint_;
  asio::steady_timer timer_{all_.network};
  bool accepting_ = false;
  std::thread thread_;
};

HttpServer::HttpServer(const std::string& host, int port, HttpHandler& handler, ServerLimits limits)
    : listener_(std::make_unique<Listener>(host, port, handler, limits)) {}

HttpServer::~HttpServer() { stop({}); }

void HttpServer::start() { listener_->start(); }

void HttpServer::set_limits(const ServerLimits& limits) { listener_->set_limits(limits); }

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
