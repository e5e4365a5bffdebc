#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "base/types.h"

namespace spillway {

// A matrix that lies in a file row by row, in the type of the run.
struct DiskExtent {
  std::filesystem::path file;
  Bytes offset = 0;
};

// The files that a rank keeps reading while it runs.
class DiskSource {
 public:
  void add(const std::filesystem::path& file);

  // Reads around the page cache where the file system allows it. `buffer` is aligned and has two
  // units of disk_alignment to spare; returns where in it the first byte landed. Thread-safe.
  Bytes read(const DiskExtent& extent, Bytes at, Bytes bytes, std::byte* buffer) const;

  // Throws if a file has been changed, replaced or removed since it was added.
  void check_unchanged() const;

  // Runs a read of these files. If it fails, that is a failed run, most likely by such a change.
  void guard(const std::function<void()>& read) const;

 private:
  struct Known {
    std::string version;
    bool direct = false;
  };
  std::map<std::filesystem::path, Known> files_;
};

}  // namespace spillway
