#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/types.h"
#include "server/limits.h"
#include "server/message.h"

namespace spillway {

// What to do with a request whose head has been accepted. Either function may throw to reject it.
struct Intake {
  Bytes body_limit = 0;
  // If set, receives the body in chunks on a handler thread, and `HttpRequest::body` stays empty.
  std::function<void(std::string_view chunk)> consume;
  std::function<void(const HttpRequest&, const std::shared_ptr<Exchange>&)> handle;
  // Cheap enough for the network thread, where it never waits behind other requests.
  bool quick = false;
  // The head lacks the key, so anybody may be sending this body.
  bool keyless = false;
  // A reply that has not begun by then becomes a 504, as if the client had left.
  std::optional<std::chrono::duration<double>> time_limit;
};

// Called on the network thread.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;
  // Sees the head before any of the body is read. Throws to reject the request.
  virtual Intake admit(const HttpRequest& head) = 0;
  virtual HttpReply describe(const HttpRequest& head, const HttpError& error) = 0;
  virtual void record(const HttpRequest& head, int status) = 0;
};

// HTTP/1.1 with one thread for all sockets and a few for handlers. A Refusal from a handler becomes
// a 400, an HttpError its own status and any other exception a 500.
class HttpServer {
 public:
  // Refuses an address that cannot be listened on. Port 0 takes any free one.
  HttpServer(const std::string& host, int port, HttpHandler& handler, ServerLimits limits = {});
  ~HttpServer();

  void start();
  // Returns once they apply. The server must have started.
  void set_limits(const ServerLimits& limits);
  // Gives replies under way `grace` to be sent. No handler runs after it returns.
  void stop(std::chrono::milliseconds grace);

  int port() const;
  std::string url() const;

  // Whether every address that `host` resolves to is private to this machine.
  static bool is_loopback(const std::string& host);

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace spillway
