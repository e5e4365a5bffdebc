#include "runtime/probe/disk.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <fstream>
#include <future>
#include <memory>
#include <random>
#include <span>
#include <vector>

#include "base/error.h"
#include "base/file.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

constexpr Bytes scratch_bytes = 128 * mib;
constexpr std::chrono::milliseconds reading_time(200);
constexpr Bytes max_read_size = 4 * mib;

// Only the part that is used takes memory.
struct alignas(2 * mib) Buffers {
  std::array<std::uint64_t, disk_readers * max_read_size / 8> words;

  std::span<std::uint64_t> of_reader(int reader, Bytes size) {
    return std::span(words).subspan(reader * size / 8, size / 8);
  }
};

// What all programs have read from and written to the file's block device; 0 if it has none.
Bytes device_traffic(const File& file) {
  struct stat status{};
  ::fstat(file.descriptor(), &status);
  std::ifstream text(
      fmt::format("/sys/dev/block/{}:{}/stat", major(status.st_dev), minor(status.st_dev)));
  std::array<Bytes, 7> counters{};
  for (Bytes& counter : counters) text >> counter;
  return 512 * (counters[2] + counters[6]);  // sectors read, and written
}

// With several reads at once, as the pager makes them.
DiskSpeed reading_speed(const File& file, Buffers& buffers, Bytes read_size) {
  using Clock = std::chrono::steady_clock;
  ::posix_fadvise(file.descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  ::fcntl(file.descriptor(), F_SETFL, O_DIRECT);  // where the file system allows it
  const Bytes chunks = file.size() / read_size;
  std::ranges::fill(buffers.of_reader(0, disk_readers * read_size), 0);
  std::atomic<Bytes> done = 0;
  const Bytes traffic_before = device_traffic(file);
  const auto start = Clock::now();
  const auto read = [&](int reader) {
    const auto buffer = std::as_writable_bytes(buffers.of_reader(reader, read_size));
    do {
      file.read(done++ % chunks * read_size, buffer);
    } while (Clock::now() - start < reading_time);
  };
  std::vector<std::future<void>> reads;
  reads.reserve(disk_readers);
  for (int reader = 0; reader < disk_readers; ++reader) {
    reads.push_back(std::async(std::launch::async, read, reader));
  }
  for (auto& finished : reads) finished.get();
  const Bytes bytes = done * read_size;
  return {bytes / std::chrono::duration<double>(Clock::now() - start).count(),
          device_traffic(file) - traffic_before > bytes + bytes / 4};
}

}  // namespace

std::string file_system_of(const fs::path& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? std::to_string(status.st_dev) : path.string();
}

Bytes disk_read_size(Bytes memory) {
  return std::bit_floor<std::uint64_t>(std::clamp(memory / disk_readers, 64 * kib, max_read_size));
}

DiskSpeed measure_disk(const fs::path& file_or_folder, Bytes read_size) {
  const auto buffers = std::make_unique_for_overwrite<Buffers>();
  // In huge pages, like the pager's ring, since small ones split a read into many requests.
  ::madvise(buffers.get(), sizeof(Buffers), read_size >= 2 * mib ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  if (!fs::is_directory(file_or_folder)) {
    return reading_speed(File(file_or_folder, O_RDONLY), *buffers, read_size);
  }

  const File scratch(file_or_folder / fmt::format("speed-{}", ::getpid()),
                     O_RDWR | O_CREAT | O_EXCL, 0600);
  fs::remove(scratch.path());
  ::fcntl(scratch.descriptor(), F_SETFL, O_DIRECT);
  const auto chunk = buffers->of_reader(0, read_size);
  // Some disks compress zeros away.
  std::ranges::generate(chunk, std::mt19937_64(::getpid()));
  for (Bytes offset = 0; offset < scratch_bytes; offset += read_size) {
    scratch.write(offset, std::as_bytes(chunk));
  }
  scratch.sync();
  return reading_speed(scratch, *buffers, read_size);
}

}  // namespace spillway
