#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <deque>
#include <memory>
#include <optional>
#include <unordered_set>
#include <utility>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/thread_pool.hpp>

#include "coordinator/http/server.h"
#include "coordinator/http/wire.h"

// For HttpServer alone, since Asio is slow to compile.
namespace spillway {

class Connection;

// What the connections of one server share. All but `replying` belongs to the network thread.
struct Connections {
  static constexpr std::size_t handler_threads = 4;

  HttpHandler& handler;
  ServerLimits limits;
  boost::asio::io_context network{1};
  boost::asio::thread_pool handlers{handler_threads};

  std::unordered_set<std::shared_ptr<Connection>> open;
  std::deque<std::shared_ptr<Connection>> streams_to_write;
  Bytes buffered = 0;
  Bytes keyless = 0;
  std::atomic<int> replying = 0;

  bool buffers_full() const { return buffered > limits.buffered_bytes; }
  bool full() const { return buffers_full() || open.size() >= limits.connections; }
};

// One client, one request at a time, all on the network thread. A read is always pending, which
// is how a client that leaves is noticed while its request waits.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  using Clock = std::chrono::steady_clock;

  Connection(boost::asio::ip::tcp::socket socket, Connections& all);

  void await_request();
  // Whether it is the client's turn to send or to read, and has been for longer than `patience`.
  bool has_waited(Clock::duration patience) const;
  // Sends a comment on a stream that has been silent for too long.
  void keep_stream_alive();
  void close();

 private:
  class Handle;
  enum class Phase {
    head,
    body,
    replying,
    flushing,   // the reply has ended but is not all sent
    lingering,  // closing with unread input would make the client lose the reply
    closed,
  };

  void enter(Phase phase);
  void count_buffers();

  void receive();
  bool parse_some();
  void admit();
  void check_body_size(std::uint64_t size) const;
  void count_body(Bytes more);
  void consume(std::string piece);
  void dispatch(std::string body);

  void begin_reply(int status);
  void send_reply(const HttpReply& reply);
  void send_file(const std::shared_ptr<const File>& file, Bytes offset, Bytes size);
  void begin_events();
  void send_event(std::string_view data);
  void end_events();
  void reject(const HttpError& error);
  void end_reply(int status);

  void send(std::string_view bytes);
  void send_in_turn(std::string_view bytes);
  void write_streams_soon();
  void write_slice();
  void on_all_sent();

  boost::asio::ip::tcp::socket socket_;
  Connections& all_;
  const bool spare_;  // accepted past the limit
  Phase phase_ = Phase::head;
  Clock::time_point waiting_since_;
  Bytes buffered_ = 0;  // this connection's part of the shared count
  Bytes keyless_ = 0;   // likewise

  std::array<char, 8 * kib> block_;
  std::string input_;
  std::optional<RequestParser> parser_;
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

}  // namespace spillway
