#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

#include "base/types.h"

namespace spillway {

// A file read with O_DIRECT, where its file system allows that. It is opened for each read, because
// a large model has more files than a process has descriptors.
class DirectFile {
 public:
  explicit DirectFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }

  // Differs once the file has been changed, replaced or removed.
  std::string version() const;

  // `buffer` must be aligned, with disk_alignment bytes to spare at each end. Returns where the
  // first requested byte is in it.
  std::byte* read(Bytes offset, Bytes bytes, std::byte* buffer) const;

 private:
  std::filesystem::path path_;
  bool direct_;
};

}  // namespace spillway
