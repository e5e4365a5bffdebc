#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

#include "base/types.h"

namespace spillway {

// A file that is read around the page cache, where its file system allows that. It is opened for
// each read, because a large model has more files than a process has descriptors.
class DirectFile {
 public:
  explicit DirectFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }

  // Differs once the file has been changed, replaced or removed.
  std::string version() const;

  // `buffer` is aligned and has one unit of disk_alignment to spare at each end. Returns where in
  // it the first byte landed.
  std::byte* read(Bytes offset, Bytes bytes, std::byte* buffer) const;

 private:
  std::filesystem::path path_;
  bool direct_;
};

}  // namespace spillway
