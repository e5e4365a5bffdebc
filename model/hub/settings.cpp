#include "model/hub/settings.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <cstdlib>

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

// What the variables name, or else `usual` in Hugging Face's folder. Empty if there is no such.
fs::path place_of(std::initializer_list<const char*> variables, const char* usual) {
  if (fs::path named = first_variable(variables); !named.empty()) return named;
  if (const fs::path home = first_variable({"HF_HOME"}); !home.empty()) return home / usual;
  const fs::path cache = user_folder("XDG_CACHE_HOME", ".cache");
  return cache.empty() ? cache : cache / "huggingface" / usual;
}

std::string find_token() {
  if (is_switched_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return {};
  const std::string token = first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const fs::path saved = place_of({"HF_TOKEN_PATH"}, "token");
  return token.empty() && fs::is_regular_file(saved) ? read_file(saved) : token;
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
