#include "server/access.h"

#include <openssl/crypto.h>

#include "base/error.h"
#include "server/server.h"
#include "transport/transport.h"

#include <boost/algorithm/string/predicate.hpp>

namespace spillway {
namespace {

// A constant-time comparison.
bool same_secret(std::string_view offered, std::string_view secret) {
  return offered.size() == secret.size() &&
         CRYPTO_memcmp(offered.data(), secret.data(), secret.size()) == 0;
}

std::string_view bearer_token(std::string_view authorization) {
  constexpr std::string_view scheme = "Bearer ";
  if (!boost::iequals(authorization.substr(0, scheme.size()), scheme)) return {};
  return authorization.substr(scheme.size());
}

}  // namespace

Access::Access(const std::string& host, std::string key, bool no_auth)
    : host_(host), key_(std::move(key)), no_auth_(no_auth) {
  if (key_.empty() && !no_auth && !HttpServer::is_loopback(host)) {
    refuse("other machines can reach {}: set SPILLWAY_API_KEY, or pass --no-auth to let anyone in",
           host);
  }
}

void Access::check_origin(const HttpRequest& head) const {
  const std::string_view authority = head.header("host");
  const std::string_view origin = head.header("origin");
  if (!origin.empty() && !boost::iequals(origin, fmt::format("http://{}", authority)) &&
      !boost::iequals(origin, fmt::format("https://{}", authority))) {
    throw HttpError(403, "requests from web pages on other origins are refused");
  }
  // DNS rebinding lets a page share this server's origin. A page cannot know the key; without a
  // key, only the Host header gives it away.
  if (!key_.empty() || is_own_name(authority)) return;
  const bool from_browser = !origin.empty() || head.header("user-agent").starts_with("Mozilla/");
  if (from_browser || !no_auth_) {
    throw HttpError(403,
                    "without SPILLWAY_API_KEY the server answers only to its address, its own "
                    "host name and localhost");
  }
}

bool Access::has_key(const HttpRequest& head) const {
  return key_.empty() || same_secret(bearer_token(head.header("authorization")), key_);
}

void Access::check_key(const HttpRequest& head, std::string_view offered) const {
  if (!has_key(head) && !same_secret(offered, key_)) {
    throw HttpError(401, "the API key is missing or wrong; send `Authorization: Bearer KEY`");
  }
}

bool Access::may_use_storage(const HttpRequest& head) const {
  if (!key_.empty()) return has_key(head);
  // A proxy that the same user runs speaks for others.
  const bool forwarded = !head.header("forwarded").empty() ||
                         !head.header("x-forwarded-for").empty() || !head.header("via").empty();
  return head.from_own_user && !forwarded;
}

bool Access::is_own_name(std::string_view authority) const {
  const std::string_view name = authority.substr(0, authority.find(':'));
  const bool is_address =
      name.starts_with('[') || name.find_first_not_of("0123456789.") == std::string_view::npos;
  return is_address || boost::iequals(name, "localhost") || boost::iequals(name, host_) ||
         boost::iequals(name, host_name());
}

}  // namespace spillway
