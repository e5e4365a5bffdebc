#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <thread>

#include "base/file.h"

namespace spillway {

// A lock between processes and hosts that needs no working flock, which shared file systems may
// grant to every caller, or to none. It is a folder with a file for each claimant.
//
// A dead holder on this host is replaced at once. One on another host is replaced after ten seconds
// without a heartbeat, so a holder calls `check` before it writes.
class PathLock {
 public:
  // `path` becomes the folder. If the lock is held, refuses with `busy` and the holder's name.
  PathLock(std::filesystem::path path, std::string_view busy);
  ~PathLock() { release(); }
  PathLock(const PathLock&) = delete;
  PathLock& operator=(const PathLock&) = delete;

  // Throws if the lock was removed, or taken over while this process was paused.
  void check() const;

 private:
  void release();

  std::filesystem::path folder_;
  std::optional<File> claim_;
  std::jthread heartbeat_;
};

}  // namespace spillway
