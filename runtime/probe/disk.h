#pragma once

#include <filesystem>
#include <string>

#include "base/types.h"

namespace spillway {

// The same for two paths of this host on one file system.
std::string file_system_of(const std::filesystem::path& path);

constexpr int disk_readers = 3;

struct DiskSpeed {
  double bytes_per_second = 0;
  bool busy = false;  // other programs used the disk meanwhile
};

// The size of the reads that `measure_disk` can make within this much memory.
Bytes disk_read_size(Bytes memory);

// Reads a large file, or a scratch file in a folder, past the page cache. Takes well under a
// second.
DiskSpeed measure_disk(const std::filesystem::path& file_or_folder, Bytes read_size);

}  // namespace spillway
