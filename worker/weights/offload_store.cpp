#include "worker/weights/offload_store.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <set>

#include "base/disk.h"
#include "base/log.h"
#include "model/fingerprint.h"
#include "worker/weights/offload_folder.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

constexpr int format_version = 1;

// No edit or replacement keeps a file's inode and ctime. The fingerprint is for read-only images,
// which may give both to another fine-tune.
std::uint64_t identity_of(const Model& model) {
  std::set<fs::path> files;
  for (const Weight& weight : model.weights) {
    if (weight.stored) files.insert(weight.stored->file);
  }
  std::string identity = model.config_fingerprint + fingerprint_weights(model);
  for (const fs::path& file : files) {
    struct stat status{};
    if (::stat(file.c_str(), &status) != 0) refuse("{} is gone", file.string());
    identity +=
        fmt::format(" {} {}.{}", status.st_ino, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  }
  return XXH3_64bits(identity.data(), identity.size());
}

File claim(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error) fs::permissions(folder, fs::perms::owner_all, error);
  if (error) {
    refuse("cannot use the offload folder {}: {}; name another with --offload-dir", folder.string(),
           error.message());
  }
  File marker(folder / offload_marker, O_RDWR | O_CREAT, 0600);
  ::flock(marker.descriptor(), LOCK_SH);
  if (!fs::exists(marker.path())) return claim(folder);  // it was being removed
  ::futimens(marker.descriptor(), nullptr);
  return marker;
}

}  // namespace

void trim_offload_folder(const fs::path& offload_folder, Bytes max_bytes) {
  const std::vector<KeptCopies> all = list_kept_copies(offload_folder);
  Bytes total = total_bytes(all);
  for (auto kept = all.begin(); kept != all.end() && total > max_bytes; ++kept) try {
      const File marker(kept->folder / offload_marker, O_RDWR);
      if (!try_lock(marker)) continue;
      fs::remove_all(kept->folder);
      total -= kept->bytes;
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): another rank was first
    }
}

OffloadStore::OffloadStore(const Model& model, std::span<const WeightId> matrices,
                           Precision precision, const fs::path& offload_folder, ThreadPool& pool)
    : copies_(matrices.size()) {
  if (matrices.empty()) return;
  if (offload_folder.empty()) {
    refuse(
        "paging needs a converted copy of the weights, and there is no local disk for it; name a "
        "folder with --offload-dir");
  }
  const std::string_view kind =
      precision.quantized() ? name_of(precision.quantization) : name_of(precision.type);
  const fs::path folder =
      offload_folder / fmt::format("{:016x}-{}-v{}", identity_of(model), kind, format_version);
  in_use_ = claim(folder);

  Bytes needed = 0;
  for (const WeightId id : matrices) {
    const Weight& weight = model.weights[id];
    if (!OffloadCopy::exists(weight, weight.held(precision), folder / weight.names.front())) {
      needed += OffloadCopy::file_bytes(weight, weight.held(precision));
    }
  }
  if (needed > 0) {
    trim_offload_folder(offload_folder, available_offload_bytes(offload_folder) / 2 - needed);
    require_free_space(folder, needed);
  }
  if (needed > gib) {
    note("writing {} of {} weights to {}, once", format_size(needed), kind, folder.string());
  }
  pool.run(std::ssize(matrices), [&](std::int64_t index, int /*thread*/) {
    const Weight& weight = model.weights[matrices[index]];
    copies_[index] = std::make_unique<OffloadCopy>(weight, weight.held(precision),
                                                   folder / weight.names.front());
  });
}

}  // namespace spillway
