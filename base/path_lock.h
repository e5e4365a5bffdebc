#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <thread>

#include "base/file.h"

namespace spillway {

// A lock between processes and hosts that needs no working flock: shared file systems may grant
// that to every caller, or to none. It is a folder that holds a file for each claimant.
//
// A dead holder on this host is replaced at once. One on another host is replaced when its
// heartbeat has been still for ten seconds, so a holder calls `check` before it writes.
class PathLock {
 public:
  // `path` becomes the folder. If the lock is held, refuses with `busy` and the holder's name.
  PathLock(std::filesystem::path path, std::string_view busy);
  ~PathLock() { release(); }
  PathLock(const PathLock&) = delete;
  PathLock& operator=(const PathLock&) = delete;

  // Throws if the lock was removed, or taken over while this process stood still.
  void check() const;

 private:
  void release();

  std::filesystem::path folder_;
  std::optional<File> claim_;
  std::jthread heartbeat_;
};

}  // namespace spillway
