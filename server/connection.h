#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <unordered_set>
#include <utility>
#include <vector>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/thread_pool.hpp>

#include "server/server.h"
#include "server/wire.h"

// For HttpServer alone, since Asio is slow to compile.
namespace spillway {

class Connection;

// Memory for one class of request body, granted in order. A waiting body stays in the kernel.
struct Lane {
  Bytes capacity = 0;
  Bytes used = 0;
  std::deque<std::shared_ptr<Connection>> waiting;
};

// State shared by one server's connections. Only the network thread may use the non-atomic members.
struct Connections {
  HttpHandler& handler;
  ServerLimits limits;
  boost::asio::io_context network{1};
  boost::asio::thread_pool handlers{ServerLimits::handler_threads};
  // Large bodies take turns on one thread, so that they delay no other call, and each reuses the
  // memory that malloc kept from the one before.
  boost::asio::thread_pool large_handler{1};

  std::unordered_set<std::shared_ptr<Connection>> open;
  std::deque<std::shared_ptr<Connection>> streams_to_write;
  std::array<char, 8 * kib> block{};  // for every read

  Lane small_bodies;
  Lane large_bodies;
  Lane uploads;
  Bytes keyless = 0;
  Bytes heads = 0;
  Bytes unsent_events = 0;
  Bytes unsent_replies = 0;
  std::atomic<bool> replies_full = false;
  std::vector<std::function<void()>> held_work;  // until replies have been sent
  std::atomic<int> replying = 0;
};

// One client, one request at a time, all on the network thread. A read is always pending, which
// is how a client that leaves is noticed while its request waits.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  using Clock = std::chrono::steady_clock;

  Connection(boost::asio::ip::tcp::socket socket, Connections& all);

  void await_request();
  // Whether the server has waited too long for the client to send or to read.
  bool is_too_slow() const;
  // Sends a keep-alive comment on a silent stream, and ends a request that is past its time limit.
  void watch_reply();
  void close();

 private:
  class Handle;
  enum class Phase {
    head,
    waiting,  // for memory to read the body into
    body,
    replying,
    flushing,   // the reply has ended but is not all sent
    lingering,  // closing with unread input would make the client lose the reply
    closed,
  };

  // The memory for a body. It outlasts the request if the handler does.
  struct Claim {
    Lane* lane = nullptr;
    Bytes size = 0;
    bool keyless = false;
    bool granted = false;
  };

  void enter(Phase phase);
  void count_buffers();
  void claim_body_memory();
  void grant(Lane& lane);
  void release(const Claim& claim);
  void give_up_claim();

  void receive();
  Bytes room_to_read() const;
  void read_some();
  bool parse_some();
  void check_head_memory() const;
  void admit();
  void check_body_size(std::uint64_t size) const;
  [[noreturn]] void refuse_for_memory(std::string_view cause) const;
  void count_body(Bytes more);
  void consume(std::string delta);
  void dispatch(std::string body);

  void begin_reply(int status);
  void send_reply(HttpReply reply);
  void send_file(const std::shared_ptr<const File>& file, Bytes offset, Bytes size);
  void begin_events();
  void send_event(std::string_view data);
  void end_events();
  void reject(const HttpError& error);
  void end_reply(int status);

  void send(std::string_view bytes);
  void send_in_turn(std::string_view bytes);
  void drop_slowest_streams();
  void write_streams_soon();
  void write_slice();
  void on_all_sent();

  boost::asio::ip::tcp::socket socket_;
  Connections& all_;
  const bool spare_;  // accepted past the limit
  const bool from_own_user_;
  Phase phase_ = Phase::head;
  Clock::time_point waiting_since_;
  // This connection's parts of the shared counts.
  Bytes head_memory_ = 0;
  Bytes unsent_events_ = 0;
  Bytes unsent_replies_ = 0;

  std::string input_;
  std::optional<RequestParser> parser_;
  HttpRequest head_;
  Intake intake_;
  Clock::time_point admitted_;
  Claim claim_;
  Bytes received_ = 0;  // of the body
  bool reading_ = false;
  bool consuming_ = false;

  std::uint64_t serial_ = 0;  // of the request
  int status_ = 0;            // until the reply's head is queued
  bool keep_alive_ = false;
  bool streaming_ = false;
  bool sends_events_ = false;  // also while a stream that has ended is flushed
  bool timed_out_ = false;
  std::function<void()> on_disconnect_;
  std::function<void()> when_sent_;
  std::string queued_;
  std::string sending_;
  std::size_t sent_ = 0;
  bool writing_ = false;
  bool awaiting_turn_ = false;
};

}  // namespace spillway
