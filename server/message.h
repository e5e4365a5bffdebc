#pragma once

#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/file.h"

// HTTP as the APIs see it, independent of the HTTP library.
namespace spillway {

struct HttpRequest {
  std::string method;  // HEAD arrives as GET
  std::string path;
  std::string query;
  std::map<std::string, std::string, std::less<>> headers;  // by lower-case name
  std::string body;
  bool from_own_user = false;  // a process of the server's user, on this host, is the client

  // Empty if absent.
  std::string_view header(std::string_view name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }
};

struct HttpReply {
  int status = 200;
  std::string content_type = "application/json";
  std::string body;
  std::shared_ptr<const File> file;  // streamed instead of `body`
  std::map<std::string, std::string> headers;
};

class HttpError : public std::runtime_error {
 public:
  HttpError(int status, const std::string& message, const char* code = nullptr)
      : std::runtime_error(message), status_(status), code_(code) {}
  int status() const { return status_; }
  const char* code() const { return code_; }  // OpenAI's name for the cause, or null

 private:
  int status_;
  const char* code_;
};

// Sends the reply to one client. Any thread may call it and nothing blocks. Once the reply has
// ended or the client has left, whatever is sent is dropped.
class Exchange {
 public:
  virtual ~Exchange() = default;

  virtual void reply(HttpReply reply) = 0;

  // Or server-sent events, each one line of data. `begin_events` sends the head at once. From then
  // on, keep-alive comments stop proxies from timing out.
  virtual void begin_events() = 0;
  virtual void send_event(std::string_view data) = 0;
  virtual void end_events() = 0;

  // Ends either kind of reply with an error in the API's own format.
  virtual void reject(const HttpError& error) = 0;

  // Runs `action` if the client leaves, or has left, before the reply ends.
  virtual void on_disconnect(std::function<void()> action) = 0;

  // Runs slow work on a handler thread. What it throws rejects the request.
  virtual void defer(std::function<void()> work) = 0;
};

}  // namespace spillway
