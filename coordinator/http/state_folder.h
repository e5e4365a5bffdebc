#pragma once

#include <filesystem>
#include <string>

#include "base/file.h"

namespace spillway {

// A folder inside --state-dir that only its owner can enter and only one server uses at a time.
class StateFolder {
 public:
  explicit StateFolder(const std::filesystem::path& state_dir);

  const std::filesystem::path& path() const { return path_; }

  // Under $XDG_STATE_HOME, and the same whenever this model is served on this port.
  static std::filesystem::path default_for(const std::string& model, int port);

 private:
  std::filesystem::path path_;
  File lock_;
};

}  // namespace spillway
