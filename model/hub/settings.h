#pragma once

#include <filesystem>
#include <string>

namespace spillway {

// What huggingface_hub's environment variables and saved login say.
struct HubSettings {
  std::filesystem::path cache;
  bool offline = false;
  std::string endpoint;
  std::string token;         // may be empty
  std::string certificates;  // a file of those to trust; empty for the system's
  long stall_seconds = 0;    // without data, before a request is given up
};

HubSettings read_hub_settings();

}  // namespace spillway
