#include "server/router.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

#include "api/fields.h"
#include "api/openai_format.h"
#include "base/log.h"

namespace spillway {
namespace {

// If `path` matches `pattern`, the value of its "{id}".
std::optional<std::string_view> match(std::string_view pattern, std::string_view path) {
  constexpr std::string_view hole = "{id}";
  const std::size_t start = pattern.find(hole);
  if (start == std::string_view::npos) {
    return pattern == path ? std::optional(std::string_view()) : std::nullopt;
  }
  if (!path.starts_with(pattern.substr(0, start))) return std::nullopt;
  const std::string_view rest = path.substr(start);
  const std::string_view after = pattern.substr(start + hole.size());
  if (rest.size() <= after.size() || !rest.ends_with(after)) return std::nullopt;
  return rest.substr(0, rest.size() - after.size());
}

}  // namespace

Json Call::json() const { return parse_json(request.body, "the body"); }

void Call::reply(const Json& body, int status) const {
  exchange->reply({.status = status, .body = json_text(body)});
}

HttpReply plain_error_reply(const HttpError& error) {
  return {.status = error.status(), .body = json_text({{"error", error.what()}})};
}

HttpReply openai_error_reply(const HttpError& error) {
  return {.status = error.status(),
          .body = json_text(openai_error(error.status(), error.what(), error.code()))};
}

Router::Router(Routes routes, const Access& access, Metrics& metrics)
    : routes_(std::move(routes)), access_(access), metrics_(metrics) {}

Intake Router::admit(const HttpRequest& head) {
  access_.check_origin(head);
  const Route* route = find(head);
  if (!route) {
    const std::string methods = methods_of(head.path);
    if (methods.empty()) {
      throw HttpError(404, methods_of("/openapi.json").empty()
                               ? "no such path; without SPILLWAY_API_KEY, a SageMaker endpoint "
                                 "serves only /ping and /invocations"
                               : "no such path; /openapi.json lists them");
    }
    throw HttpError(405, fmt::format("this path takes {}", methods));
  }
  if (route->key == KeyIn::header) access_.check_key(head);
  if (route->uses_storage && !access_.may_use_storage(head)) {
    throw HttpError(403,
                    "without SPILLWAY_API_KEY, files and batches answer only the user who started "
                    "the server, on its own host");
  }

  Upload body = route->upload ? route->upload(head)
                              : Upload{.limit = route->body_limit, .handle = route->handle};
  return {.body_limit = body.limit,
          .consume = std::move(body.consume),
          .handle =
              [route, handle = std::move(body.handle)](const auto& request, const auto& exchange) {
                handle({request, *match(route->path, request.path), exchange});
              },
          .quick = route->quick,
          .keyless = !access_.has_key(head),
          .time_limit = route->time_limit};
}

HttpReply Router::describe(const HttpRequest& head, const HttpError& error) {
  const Route* route = find(head);
  HttpReply reply = route                           ? route->describe(error)
                    : head.path.starts_with("/v1/") ? openai_error_reply(error)
                                                    : plain_error_reply(error);
  if (reply.status == 401) reply.headers["WWW-Authenticate"] = "Bearer";
  if (reply.status == 405) reply.headers["Allow"] = methods_of(head.path);
  if (reply.status == 429 || reply.status == 503) reply.headers["Retry-After"] = "1";
  return reply;
}

void Router::record(const HttpRequest& head, int status) {
  const Route* route = find(head);
  // Only the route's own path is kept: the rest of a request is the user's, and unbounded.
  const std::string path = route ? route->path : "other";
  metrics_.count_request(path, status);
  if (status == 500) warn("a request to {} failed; its client was told why", path);
}

const Route* Router::find(const HttpRequest& head) const {
  const auto found = std::ranges::find_if(routes_, [&](const Route& route) {
    return route.method == head.method && match(route.path, head.path);
  });
  return found == routes_.end() ? nullptr : &*found;
}

std::string Router::methods_of(std::string_view path) const {
  std::string methods;
  for (const Route& route : routes_) {
    if (!match(route.path, path) || methods.find(route.method) != std::string::npos) continue;
    methods += (methods.empty() ? "" : ", ") + route.method;
  }
  return methods;
}

}  // namespace spillway
