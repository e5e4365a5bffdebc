#include "planner/probe/disk.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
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

namespace spillway {
namespace {

namespace fs = std::filesystem;

constexpr int readers = 3;
constexpr Bytes scratch_bytes = 128 * mib;
constexpr std::chrono::milliseconds reading_time(200);

// In huge pages, like the pager's ring, since small ones split a read into many requests.
struct alignas(2 * mib) Chunk {
  std::array<std::uint64_t, 4 * mib / 8> words;
};

// With several reads at once, as the pager makes them.
double reading_speed(const File& file) {
  using Clock = std::chrono::steady_clock;
  ::posix_fadvise(file.descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  ::fcntl(file.descriptor(), F_SETFL, O_DIRECT);  // where the file system allows it
  const Bytes chunks = file.size() / sizeof(Chunk);
  const auto chunks_read = std::make_unique_for_overwrite<std::array<Chunk, readers>>();
  auto& buffers = *chunks_read;
  ::madvise(&buffers, sizeof buffers, MADV_HUGEPAGE);
  for (Chunk& buffer : buffers) buffer.words.fill(0);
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
