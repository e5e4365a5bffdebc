#pragma once

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/error.h"
#include "base/file.h"
#include "base/size.h"

namespace spillway {

// A lock lasts until the file is closed. On a file system without locks, locking always succeeds.
inline void lock(const File& file) { TEMP_FAILURE_RETRY(::flock(file.descriptor(), LOCK_EX)); }

inline bool try_lock(const File& file) {
  return ::flock(file.descriptor(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

// False once the file has been deleted, moved or replaced.
inline bool is_at_its_path(const File& file) {
  struct stat opened{};
  struct stat named{};
  return ::fstat(file.descriptor(), &opened) == 0 && ::stat(file.path().c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

inline void require_free_space(const std::filesystem::path& folder, Bytes needed) {
  const auto free = static_cast<Bytes>(std::filesystem::space(folder).available);
  if (free < needed) {
    refuse("{} needs {}, but has {} free", folder.string(), format_size(needed), format_size(free));
  }
}

}  // namespace spillway
