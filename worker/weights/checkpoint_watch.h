#pragma once

#include <map>
#include <stdexcept>
#include <string>

#include "base/error.h"
#include "worker/weights/direct_file.h"

namespace spillway {

// The checkpoint files that a rank goes on reading while it runs.
class CheckpointWatch {
 public:
  const DirectFile& add(const std::filesystem::path& path) {
    if (!files_.contains(path)) {
      const DirectFile file(path);
      files_.emplace(path, Watched{file, file.version()});
    }
    return files_.at(path).file;
  }

  void check_unchanged() const {
    for (const auto& [path, watched] : files_) {
      if (watched.file.version() != watched.version) {
        fail("{} changed while its weights were in use", path.string());
      }
    }
  }

  // Runs a read of these files. If it throws, the likeliest cause is that one of them changed.
  auto guard(const auto& read) const {
    try {
      return read();
    } catch (const std::runtime_error& error) {
      check_unchanged();
      fail("{}", error.what());
    }
  }

 private:
  struct Watched {
    DirectFile file;
    std::string version;
  };
  std::map<std::filesystem::path, Watched> files_;
};

}  // namespace spillway
