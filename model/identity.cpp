#include "model/identity.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "base/disk.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/file.h"
#include "model/checkpoint/checkpoint.h"
#include "model/fingerprint.h"
#include "model/progress.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

constexpr int threads = 4;
constexpr Bytes chunk_bytes = 256 * kib;  // part of the recipe
constexpr Bytes min_bytes_to_announce = gib;
constexpr std::size_t digest_digits = 32;

// Digests by stamp. A server asks for each batch, and may have no cache folder.
std::map<std::string, std::string> remembered;
std::mutex remembered_mutex;

std::set<fs::path> weight_files(const Model& model) {
  std::set<fs::path> files;
  for (const Weight& weight : model.weights) {
    if (weight.stored) files.insert(weight.stored->file);
  }
  return files;
}

// Everything about a weight except its bytes and where they are stored.
std::string describe(const Weight& weight) {
  return fmt::format("{} {} {} {} {} {}", weight.names.front(), name_of(weight.stored->type),
                     weight.rows, weight.columns, weight.stored->row_stride,
                     weight.stored->column_stride);
}

// A sum of hashes, so that neither the order of the weights nor their shards matter.
std::string hash_every_byte(const Model& model) {
  Bytes total = 0;
  for (const Weight& weight : model.weights) total += weight.stored ? weight.stored_extent() : 0;
  std::optional<Progress> progress;
  if (total >= min_bytes_to_announce) progress.emplace("hashing " + model.name + ", once", total);

  std::mutex mutex;
  XXH128_hash_t sum{};
  Bytes done = 0;
  const auto add = [&](const Weight& weight, std::span<std::byte> buffer) {
    const File file(weight.stored->file, O_RDONLY);
    const std::string description = describe(weight);
    const std::uint64_t seed = XXH3_64bits(description.data(), description.size());
    const Bytes extent = weight.stored_extent();
    for (Bytes start = 0; start < extent; start += chunk_bytes) {
      const auto chunk = buffer.first(std::min(chunk_bytes, extent - start));
      file.read(weight.stored->offset + start, chunk);
      const XXH128_hash_t hash = XXH3_128bits_withSeed(chunk.data(), chunk.size(), seed + start);
      const std::scoped_lock guard(mutex);
      sum.high64 += hash.high64;
      sum.low64 += hash.low64;
      if (progress) progress->show(done += std::ssize(chunk));
    }
  };
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    std::vector<std::byte> buffer(chunk_bytes);
    for (std::size_t i = next++; i < model.weights.size(); i = next++) {
      if (model.weights[i].stored) add(model.weights[i], buffer);
    }
  };
  std::vector<std::future<void>> workers(threads);
  for (auto& worker : workers) worker = std::async(std::launch::async, work);
  for (auto& worker : workers) worker.get();
  return fmt::format("{:016x}{:016x}", sum.high64, sum.low64);
}

// An edit within the same tick of the file system's clock would leave a file's ctime as it is.
void wait_for_next_tick(const Model& model) {
  using namespace std::chrono;
  const auto now = system_clock::now().time_since_epoch();
  nanoseconds wait{0};
  for (const fs::path& file : weight_files(model)) {
    struct stat status{};
    if (::stat(file.c_str(), &status) != 0) continue;
    const nanoseconds tick = status.st_ctim.tv_nsec == 0 ? 2000ms : 20ms;
    const nanoseconds age =
        now - seconds(status.st_ctim.tv_sec) - nanoseconds(status.st_ctim.tv_nsec);
    wait = std::max(wait, std::min(tick - age, tick));
  }
  std::this_thread::sleep_for(wait);
}

std::string read_digest(const Model& model, const std::string& stamp) {
  wait_for_next_tick(model);
  std::string digest = hash_every_byte(model);
  if (stamp_weight_files(model) != stamp) {
    refuse("the weight files in {} changed while they were being read", model.folder.string());
  }
  return digest;
}

// Inodes and times in a read-only image are made up, and may repeat in another image.
bool is_in_image(const fs::path& file) {
  struct statfs system{};
  return ::statfs(file.c_str(), &system) == 0 &&
         (system.f_type == SQUASHFS_MAGIC || system.f_type == EROFS_SUPER_MAGIC_V1);
}

// Nothing if the digest cannot be kept, which only costs time.
std::optional<File> open_cache_entry(const Model& model, const std::string& stamp) {
  if (std::ranges::any_of(weight_files(model), is_in_image)) return std::nullopt;
  const std::string name = fingerprint_text(stamp + fingerprint_weights(model));
  try {
    const fs::path folder = user_cache_folder() / "spillway" / "digests-v1";
    fs::create_directories(folder);
    return File(folder / name, O_RDWR | O_CREAT, 0600);
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

std::string cached_digest(const Model& model, const std::string& stamp) {
  const std::optional<File> entry = open_cache_entry(model, stamp);
  if (!entry) return read_digest(model, stamp);
  lock(*entry);
  std::string digest(digest_digits, '\0');
  entry->read_up_to(0, std::as_writable_bytes(std::span(digest)));
  if (digest.find_first_not_of("0123456789abcdef") == std::string::npos) return digest;
  digest = read_digest(model, stamp);
  try {
    entry->write(0, std::as_bytes(std::span(digest)));
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): a full disk
  }
  return digest;
}

}  // namespace

std::map<std::string, std::string> digest_companion_files(const fs::path& folder) {
  std::map<std::string, std::string> digests;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    const std::string name = path.filename();
    if (!is_companion_file(name) || !fs::is_regular_file(path)) continue;
    const std::string contents = read_file(path);
    digests[name] = std::to_string(XXH3_64bits(contents.data(), contents.size()));
  }
  return digests;
}

std::string digest_weights(const Model& model) {
  const std::scoped_lock guard(remembered_mutex);
  const std::string stamp = stamp_weight_files(model);
  std::string& digest = remembered[stamp];
  if (digest.empty()) digest = cached_digest(model, stamp);
  return digest;
}

std::string remembered_digest(const std::string& stamp) {
  const std::scoped_lock guard(remembered_mutex);
  return remembered[stamp];
}

std::string stamp_weight_files(const Model& model) {
  std::map<fs::path, std::string> stamps;
  for (const fs::path& file : weight_files(model)) {
    std::error_code gone;  // which leaves a stamp that no file has
    struct stat status{};
    ::stat(file.c_str(), &status);
    stamps[file] =
        fmt::format("{} {} {} {}.{} {}.{}", fs::canonical(file, gone).string(), status.st_ino,
                    status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                    status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  }
  std::string text;
  for (const Weight& weight : model.weights) {
    if (!weight.stored) continue;
    text += fmt::format("{} {} {}\n", describe(weight), weight.stored->offset,
                        stamps[weight.stored->file]);
  }
  return fingerprint_text(text);
}

}  // namespace spillway
