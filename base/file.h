#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/types.h"

namespace spillway {

// An open file descriptor. Every error names the path. Reads and writes at an offset may come
// from several threads at once.
class File {
 public:
  // `flags` and `mode` are open(2)'s. Refuses a file that cannot be opened.
  File(std::filesystem::path path, int flags, int mode = 0666);
  File(File&& other) noexcept
      : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&& other) noexcept;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  Bytes size() const;

  // Returns fewer bytes than asked only at the end of the file.
  Bytes read_up_to(Bytes offset, std::span<std::byte> into) const;
  void read(Bytes offset, std::span<std::byte> into) const;
  // For direct I/O, whose aligned range may reach past the end of the file.
  void read_at_least(Bytes minimum, Bytes offset, std::span<std::byte> into) const;
  void write(Bytes offset, std::span<const std::byte> bytes) const;
  void sync() const;

 private:
  Bytes read_until(Bytes enough, Bytes offset, std::span<std::byte> into) const;

  std::filesystem::path path_;
  int descriptor_;
};

std::string read_file(const std::filesystem::path& path);

// Into whatever the path names, which may be a link or a pipe.
void write_file(const std::filesystem::path& path, std::string_view contents);

// Makes the folder's entries, such as a new file's name, survive a power cut.
void sync_folder(const std::filesystem::path& path);

// Syncs the file, renames it and syncs the folders, so that what it replaces may then be deleted.
void rename_durably(const std::filesystem::path& from, const std::filesystem::path& to);

// A name beside `path` that no other thread, process or host uses. It ends in ".part".
std::filesystem::path temporary_name(const std::filesystem::path& path);

// Readers see the old contents or all of the new, whenever the writer or its host dies.
void write_file_atomically(const std::filesystem::path& path, std::string_view contents);

// What a clone made without Git LFS holds in place of a large file.
inline bool is_lfs_pointer(std::string_view contents) {
  return contents.starts_with("version https://git-lfs");
}

}  // namespace spillway
