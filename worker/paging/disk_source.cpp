#include "worker/paging/disk_source.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/file.h"
#include "planner/footprint.h"

namespace spillway {
namespace {

std::string version_of(const std::filesystem::path& file) {
  struct stat status{};
  if (::stat(file.c_str(), &status) != 0) return "";
  return fmt::format("{} {} {}.{}", status.st_ino, status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec);
}

// Some file systems refuse O_DIRECT when the file is opened, others only when it is read.
bool reads_directly(const std::filesystem::path& file) try {
  alignas(disk_alignment) std::byte block[disk_alignment];
  File(file, O_RDONLY | O_DIRECT).read_at_least(1, 0, block);
  return true;
} catch (const std::runtime_error&) {
  return false;
}

}  // namespace

void DiskSource::add(const std::filesystem::path& file) {
  if (!files_.contains(file)) files_[file] = {version_of(file), reads_directly(file)};
}

Bytes DiskSource::read(const DiskExtent& extent, Bytes at, Bytes bytes, std::byte* buffer) const {
  const bool direct = files_.at(extent.file).direct;
  const Bytes lead = (extent.offset + at) % disk_alignment;
  const Bytes start = extent.offset + at - lead;
  const Bytes length = round_up(lead + bytes, disk_alignment);
  guard([&] {
    // Opened for each read, because a large model has more files than a process has descriptors.
    const File file(extent.file, direct ? O_RDONLY | O_DIRECT : O_RDONLY);
    file.read_at_least(lead + bytes, start, std::span(buffer, length));
    if (!direct) ::posix_fadvise(file.descriptor(), start, length, POSIX_FADV_DONTNEED);
  });
  return lead;
}

void DiskSource::guard(const std::function<void()>& read) const try {
  read();
} catch (const std::runtime_error& error) {
  check_unchanged();
  fail("{}", error.what());
}

void DiskSource::check_unchanged() const {
  for (const auto& [file, known] : files_) {
    if (version_of(file) != known.version) {
      fail("{} changed while its weights were in use", file.string());
    }
  }
}

}  // namespace spillway
