#pragma once

#include <filesystem>
#include <string>

#include "base/path_lock.h"

namespace spillway {

// A folder inside --state-dir that only its owner can enter and only one server uses at a time.
class StateFolder {
 public:
  explicit StateFolder(const std::filesystem::path& state_dir);

  const std::filesystem::path& path() const { return path_; }
  // Throws if another server has taken the folder over.
  void check() const { lock_.check(); }

  // Under $XDG_STATE_HOME, and the same whenever this model is served on this port.
  static std::filesystem::path default_for(const std::string& model, int port);

 private:
  std::filesystem::path path_;
  PathLock lock_;
};

}  // namespace spillway
