#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <random>

#include "base/error.h"

namespace spillway {

File::File(std::filesystem::path path, int flags, int mode)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), flags | O_CLOEXEC, mode)) {
  if (descriptor_ < 0) refuse("cannot open {}: {}", path_.string(), last_error());
}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

Bytes File::size() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) fail("cannot stat {}: {}", path_.string(), last_error());
  return status.st_size;
}

Bytes File::read_until(Bytes enough, Bytes offset, std::span<std::byte> into) const {
  Bytes done = 0;
  while (done < enough) {
    const auto got = TEMP_FAILURE_RETRY(
        ::pread(descriptor_, into.data() + done, into.size() - done, offset + done));
    if (got < 0) fail("cannot read {}: {}", path_.string(), last_error());
    if (got == 0) break;
    done += got;
  }
  return done;
}

Bytes File::read_up_to(Bytes offset, std::span<std::byte> into) const {
  return read_until(std::ssize(into), offset, into);
}

void File::read(Bytes offset, std::span<std::byte> into) const {
  read_at_least(std::ssize(into), offset, into);
}

void File::read_at_least(Bytes minimum, Bytes offset, std::span<std::byte> into) const {
  if (read_until(minimum, offset, into) < minimum) {
    fail("{} ends before byte {}", path_.string(), offset + minimum);
  }
}

void File::write(Bytes offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const auto put = TEMP_FAILURE_RETRY(::pwrite(descriptor_, bytes.data(), bytes.size(), offset));
    if (put < 0) fail("cannot write {}: {}", path_.string(), last_error());
    bytes = bytes.subspan(put);
    offset += put;
  }
}

void File::sync() const {
  if (::fsync(descriptor_) != 0) fail("cannot write {}: {}", path_.string(), last_error());
}

std::string read_file(const std::filesystem::path& path) {
  const File file(path, O_RDONLY);
  std::string contents;
  // Pipes and files under /proc have no size to go by.
  for (char block[64 * kib];;) {
    const auto got = TEMP_FAILURE_RETRY(::read(file.descriptor(), block, sizeof block));
    if (got < 0) refuse("cannot read {}: {}", path.string(), last_error());
    if (got == 0) return contents;
    contents.append(block, got);
  }
}

void write_file(const std::filesystem::path& path, std::string_view contents) {
  std::ofstream file(path);
  if (!file) refuse("cannot open {}: {}", path.string(), last_error());
  if (!(file << contents << std::flush)) fail("cannot write {}: {}", path.string(), last_error());
}

void sync_folder(const std::filesystem::path& path) {
  const File folder(path.empty() ? "." : path, O_RDONLY | O_DIRECTORY);
  // EINVAL: the file system, such as CIFS, has no way to sync a folder.
  if (::fsync(folder.descriptor()) != 0 && errno != EINVAL) {
    fail("cannot write {}: {}", folder.path().string(), last_error());
  }
}

void rename_durably(const std::filesystem::path& from, const std::filesystem::path& to) {
  File(from, O_RDONLY).sync();
  std::filesystem::rename(from, to);
  sync_folder(to.parent_path());
  if (from.parent_path() != to.parent_path()) sync_folder(from.parent_path());
}

std::filesystem::path temporary_name(const std::filesystem::path& path) {
  // Not the process id, which threads share, and which repeats across the hosts of a shared disk.
  return fmt::format("{}.{:08x}.part", path.string(), std::random_device()());
}

void write_file_atomically(const std::filesystem::path& path, std::string_view contents) {
  const File draft(temporary_name(path), O_WRONLY | O_CREAT | O_EXCL);
  try {
    draft.write(0, std::as_bytes(std::span(contents)));
    rename_durably(draft.path(), path);
  } catch (...) {
    ::unlink(draft.path().c_str());
    throw;
  }
}

}  // namespace spillway
