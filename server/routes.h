#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "server/message.h"

// Each API adds its routes to one table.
namespace spillway {

class Access;
class BatchQueue;
class FileStore;
class Service;

constexpr Bytes max_body_bytes = 4 * mib;

struct Call {
  const HttpRequest& request;
  std::string_view id;  // the value of "{id}" in the route's path
  const std::shared_ptr<Exchange>& exchange;

  Json json() const;
  void reply(const Json& body, int status = 200) const;
};

using Handler = std::function<void(const Call&)>;

// A body too large to hold: `consume` takes it in chunks, and then `handle` replies.
struct Upload {
  Bytes limit = 0;
  std::function<void(std::string_view chunk)> consume;
  Handler handle;
};

// Where a request must show the API key, if the server has one.
enum class KeyIn { header, header_or_body, nowhere };

HttpReply plain_error_reply(const HttpError& error);  // {"error": MESSAGE}
HttpReply openai_error_reply(const HttpError& error);

struct Route {
  std::string method;
  std::string path;
  Handler handle;
  std::function<Upload(const HttpRequest& head)> upload;  // instead of `handle`
  HttpReply (*describe)(const HttpError&) = plain_error_reply;
  KeyIn key = KeyIn::header;
  bool quick = false;         // see Intake
  bool uses_storage = false;  // see Access
  Bytes body_limit = max_body_bytes;
  std::optional<std::chrono::duration<double>> time_limit;  // see Intake
};

using Routes = std::vector<Route>;

void add_openai_routes(Routes& routes, Service& service);
void add_batch_routes(Routes& routes, const Service& service, FileStore& files,
                      BatchQueue& batches);
void add_translate_routes(Routes& routes, Service& service, const Access& access);
void add_tgi_routes(Routes& routes, Service& service);
void add_token_routes(Routes& routes, const Service& service);
void add_status_routes(Routes& routes, const Service& service, const BatchQueue& batches,
                       const Access& access);

// For APIs that accept OpenAI's bodies too.
void answer_openai_call(Service& service, const Call& call, const Json& body, bool chat);

}  // namespace spillway
