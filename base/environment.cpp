#include "base/environment.h"

#include <cstdlib>

#include "base/error.h"

namespace spillway {

std::string first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value && *value) return value;
  }
  return {};
}

std::filesystem::path user_folder(const char* variable, const std::filesystem::path& usual) {
  if (std::filesystem::path named = first_variable({variable}); !named.empty()) return named;
  const std::filesystem::path home = first_variable({"HOME"});
  return home.empty() ? home : home / usual;
}

std::filesystem::path user_cache_folder() {
  std::filesystem::path folder = user_folder("XDG_CACHE_HOME", ".cache");
  if (folder.empty()) refuse("neither XDG_CACHE_HOME nor HOME is set, so there is no cache folder");
  return folder;
}

std::chrono::duration<double> seconds_variable(const char* name, double usual, double minimum) {
  const std::string text = first_variable({name});
  char* rest = nullptr;
  const double seconds = text.empty() ? usual : std::strtod(text.c_str(), &rest);
  if ((rest && *rest) || !(seconds >= minimum && seconds <= 1e6)) {
    refuse("{} is '{}'; it must be seconds, from {} to 1000000", name, text, minimum);
  }
  return std::chrono::duration<double>(seconds);
}

}  // namespace spillway
