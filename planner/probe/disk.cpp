#include "planner/probe/disk.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <future>
#include <memory>
#include <random>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "planner/footprint.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

constexpr int readers = 3;
constexpr Bytes scratch_bytes = 128 * mib;
constexpr std::chrono::milliseconds reading_time(200);

struct alignas(disk_alignment) Chunk {
  std::array<std::uint64_t, 4 * mib / 8> words;
};

bool is_local_disk(const fs::path& folder) {
  constexpr unsigned lustre = 0x0BD00BD0;
  constexpr unsigned gpfs = 0x47504653;
  constexpr unsigned beegfs = 0x19830326;
  constexpr unsigned elsewhere[] = {TMPFS_MAGIC,
                                    RAMFS_MAGIC,
                                    NFS_SUPER_MAGIC,
                                    CIFS_SUPER_MAGIC,
                                    SMB2_SUPER_MAGIC,
                                    CEPH_SUPER_MAGIC,
                                    FUSE_SUPER_MAGIC,
                                    AFS_SUPER_MAGIC,
                                    lustre,
                                    gpfs,
                                    beegfs};
  struct statfs status{};
  return ::statfs(folder.c_str(), &status) == 0 &&
         std::ranges::count(elsewhere, static_cast<unsigned>(status.f_type)) == 0;
}

// Anybody may have made this name in a shared folder first, so its owner and mode are checked.
bool make_private(const fs::path& folder) {
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  if (!is_local_disk(folder.parent_path())) return false;
  ::mkdir(folder.c_str(), S_IRWXU);
  struct stat status{};
  return ::lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == ::geteuid() && ::chmod(folder.c_str(), S_IRWXU) == 0;
}

// The offload store marks the folders that it reuses or removes. Nothing else will make room.
Bytes bytes_of_copies(const fs::path& folder) {
  std::error_code error;
  if (!fs::exists(folder / ".spillway-offload", error)) return 0;
  Bytes bytes = 0;
  for (const auto& file : fs::directory_iterator(folder, error)) {
    const auto size = static_cast<Bytes>(file.file_size(error));
    if (!error) bytes += size;
  }
  return bytes;
}

// With several reads at once, as the pager makes them.
double reading_speed(const File& file) {
  using Clock = std::chrono::steady_clock;
  ::posix_fadvise(file.descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  ::fcntl(file.descriptor(), F_SETFL, O_DIRECT);  // where the file system allows it
  const Bytes chunks = file.size() / sizeof(Chunk);
  std::vector<Chunk> buffers(readers);
  std::atomic<Bytes> done = 0;
  const auto start = Clock::now();
  const auto read = [&](Chunk* buffer) {
    while (Clock::now() - start < reading_time) {
      file.read(done++ % chunks * sizeof(Chunk), std::as_writable_bytes(std::span(buffer->words)));
    }
  };
  std::vector<std::future<void>> reads;
  reads.reserve(readers);
  for (Chunk& buffer : buffers) reads.push_back(std::async(std::launch::async, read, &buffer));
  for (auto& finished : reads) finished.get();
  return done * sizeof(Chunk) / std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace

fs::path choose_offload_folder(const fs::path& named) {
  if (!named.empty()) {
    std::error_code error;
    fs::create_directories(named, error);
    if (error) refuse("cannot use --offload-dir {}: {}", named.string(), error.message());
    return named;
  }
  std::vector<fs::path> candidates;
  if (std::getenv("XDG_CACHE_HOME") || std::getenv("HOME")) {
    candidates.push_back(user_cache_folder() / "spillway" / "offload");
  }
  for (const char* shared :
       std::initializer_list<const char*>{std::getenv("TMPDIR"), "/var/tmp", "/tmp"}) {
    if (shared && *shared)
      candidates.push_back(fs::path(shared) / fmt::format("spillway-{}", ::geteuid()));
  }
  const auto chosen = std::ranges::find_if(candidates, make_private);
  return chosen == candidates.end() ? fs::path() : *chosen;
}

Bytes room_in(const fs::path& folder) {
  std::error_code error;
  Bytes room = static_cast<Bytes>(fs::space(folder, error).available);
  if (error) return 0;
  for (const auto& entry : fs::directory_iterator(folder, error)) room += bytes_of_copies(entry);
  return room;
}

std::string file_system_of(const fs::path& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? std::to_string(status.st_dev) : path.string();
}

double measure_disk(const fs::path& file_or_folder) {
  if (!fs::is_directory(file_or_folder)) return reading_speed(File(file_or_folder, O_RDONLY));

  const File scratch(file_or_folder / fmt::format("speed-{}", ::getpid()),
                     O_RDWR | O_CREAT | O_EXCL, 0600);
  fs::remove(scratch.path());
  ::fcntl(scratch.descriptor(), F_SETFL, O_DIRECT);
  const auto chunk = std::make_unique<Chunk>();
  // Some disks compress zeros away.
  std::ranges::generate(chunk->words, std::mt19937_64(::getpid()));
  for (Bytes offset = 0; offset < scratch_bytes; offset += sizeof(Chunk)) {
    scratch.write(offset, std::as_bytes(std::span(chunk->words)));
  }
  scratch.sync();
  return reading_speed(scratch);
}

}  // namespace spillway
