#include "worker/weights/direct_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/file.h"
#include "program/memory_layout.h"

namespace spillway {
namespace {

// Some file systems refuse O_DIRECT when the file is opened, others only when it is read.
bool reads_directly(const std::filesystem::path& path) try {
  alignas(disk_alignment) std::byte block[disk_alignment];
  File(path, O_RDONLY | O_DIRECT).read_at_least(1, 0, block);
  return true;
} catch (const std::runtime_error&) {
  return false;
}

}  // namespace

DirectFile::DirectFile(std::filesystem::path path)
    : path_(std::move(path)), direct_(reads_directly(path_)) {}

std::string DirectFile::version() const {
  struct stat status{};
  if (::stat(path_.c_str(), &status) != 0) return "";
  // Uses ctime, since mtime can be set back.
  return fmt::format("{} {} {}.{}", status.st_ino, status.st_size, status.st_ctim.tv_sec,
                     status.st_ctim.tv_nsec);
}

std::byte* DirectFile::read(Bytes offset, Bytes bytes, std::byte* buffer) const {
  const Bytes lead = offset % disk_alignment;
  const Bytes length = round_up(lead + bytes, disk_alignment);
  const File file(path_, direct_ ? O_RDONLY | O_DIRECT : O_RDONLY);
  file.read_at_least(lead + bytes, offset - lead, std::span(buffer, length));
  if (!direct_) ::posix_fadvise(file.descriptor(), offset - lead, length, POSIX_FADV_DONTNEED);
  return buffer + lead;
}

}  // namespace spillway
