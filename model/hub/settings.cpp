#include "model/hub/settings.h"

#include <pwd.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <cstring>

#include "base/environment.h"
#include "base/error.h"
#include "base/file.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

constexpr long default_stall_seconds = 30;

bool is_switched_on(std::initializer_list<const char*> variables) {
  const std::string value = first_variable(variables);
  return std::ranges::any_of(std::array{"1", "on", "yes", "true"},
                             [&](const char* on) { return ::strcasecmp(value.c_str(), on) == 0; });
}

// As Python's os.path.expanduser.
std::string expand_user(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const std::size_t end = std::min(path.find('/'), path.size());
  const std::string user = path.substr(1, end - 1);
  std::string home = user.empty() ? first_variable({"HOME"}) : "";
  if (home.empty()) {
    const passwd* entry = user.empty() ? ::getpwuid(::getuid()) : ::getpwnam(user.c_str());
    if (entry == nullptr) refuse("there is no home folder for the path {}", path);
    home = entry->pw_dir;
  }
  return home + path.substr(end);
}

// As Python's os.path.expandvars: $NAME and ${NAME}, which stay as they are if NAME is unset.
std::string expand_variables(std::string path) {
  const auto is_in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  for (std::size_t at = 0; (at = path.find('$', at)) != std::string::npos;) {
    const bool braced = path[at + 1] == '{';
    const std::size_t first = at + (braced ? 2 : 1);
    std::size_t end = first;
    while (is_in_name(path[end])) ++end;
    const char* value = std::getenv(path.substr(first, end - first).c_str());
    if (value == nullptr || (braced && path[end] != '}')) {
      at = end;
      continue;
    }
    path.replace(at, end + (braced ? 1 : 0) - at, value);
    at += std::strlen(value);
  }
  return path;
}

// What the variables name, or else `usual` in Hugging Face's folder. Empty if there is no such.
// Container and job files set variables without a shell, so huggingface_hub expands them itself.
fs::path place_of(std::initializer_list<const char*> variables, const char* usual) {
  fs::path place = first_variable(variables);
  const fs::path home = first_variable({"HF_HOME"});
  const fs::path cache = user_folder("XDG_CACHE_HOME", ".cache");
  if (place.empty() && !home.empty()) place = home / usual;
  if (place.empty() && !cache.empty()) place = cache / "huggingface" / usual;
  return expand_variables(expand_user(place));
}

std::string find_token() {
  if (is_switched_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return {};
  const std::string token = first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const fs::path saved = place_of({"HF_TOKEN_PATH"}, "token");
  // In a shared cache, the saved token may be another user's.
  const bool is_readable = ::access(saved.c_str(), R_OK) == 0 && fs::is_regular_file(saved);
  return token.empty() && is_readable ? read_file(saved) : token;
}

}  // namespace

HubSettings read_hub_settings() {
  HubSettings settings{.cache = place_of({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, "hub"),
                       .offline = is_switched_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})};
  if (settings.cache.empty()) refuse("there is no folder to keep models in; set HF_HOME");
  if (settings.offline) return settings;

  settings.endpoint = first_variable({"HF_ENDPOINT"});
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  if (settings.endpoint.empty()) settings.endpoint = "https://huggingface.co";
  settings.token = find_token();
  settings.certificates = first_variable({"SSL_CERT_FILE", "CURL_CA_BUNDLE"});
  const long stall = std::strtol(first_variable({"HF_HUB_DOWNLOAD_TIMEOUT"}).c_str(), nullptr, 10);
  settings.stall_seconds = stall > 0 ? stall : default_stall_seconds;
  return settings;
}

}  // namespace spillway
