#include "worker/paging/offload_store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/size.h"
#include "planner/footprint.h"
#include "worker/row_bands.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

constexpr int format_version = 1;

bool is_whole(const fs::path& file, Bytes bytes) {
  std::error_code missing;
  return std::cmp_equal(fs::file_size(file, missing), bytes);
}

// The copy gets its name only once it is whole and on the disk.
void write_copy(const Weight& weight, DType type, const fs::path& path) {
  const File draft(fs::path(path) += ".part", O_WRONLY | O_CREAT, 0600);
  ::flock(draft.descriptor(), LOCK_EX);  // another rank or run may want the same copy
  if (is_whole(path, weight.bytes(type))) {
    fs::remove(draft.path());
    return;
  }
  std::vector<std::byte> buffer;
  for (const RowBand& band : row_bands(weight, type)) {
    const Bytes offset = band.first * weight.columns * size_of(type);
    const std::span<const std::byte> rows = band.read(buffer);
    draft.write(offset, rows);
    ::sync_file_range(draft.descriptor(), offset, std::ssize(rows), SYNC_FILE_RANGE_WRITE);
  }
  draft.sync();
  ::posix_fadvise(draft.descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  fs::rename(draft.path(), path);
}

void make_room(const fs::path& folder, Bytes needed) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error) fs::permissions(folder, fs::perms::owner_all, error);
  if (error) {
    refuse("cannot use the offload folder {}: {}; name another with --offload-dir", folder.string(),
           error.message());
  }
  const auto free = static_cast<Bytes>(fs::space(folder).available);
  if (free < needed) {
    refuse("the offload folder {} needs {} more and has {} free; name another with --offload-dir",
           folder.string(), format_size(needed), format_size(free));
  }
}

}  // namespace

std::vector<DiskExtent> prepare_for_paging(const Model& model, std::span<const WeightId> matrices,
                                           DType type, const fs::path& offload_folder,
                                           ThreadPool& pool) {
  const fs::path folder = offload_folder / fmt::format("{}-{}-v{}", model.checkpoint_fingerprint,
                                                       name_of(type), format_version);
  std::vector<DiskExtent> extents;
  std::vector<std::size_t> missing;
  Bytes needed = 0;
  for (const WeightId id : matrices) {
    const Weight& weight = model.weights[id];
    if (pages_in_place(weight, type)) {
      extents.push_back({weight.stored->file, weight.stored->offset});
      continue;
    }
    extents.push_back({folder / weight.names.front()});
    if (!is_whole(extents.back().file, weight.bytes(type))) {
      missing.push_back(extents.size() - 1);
      needed += weight.bytes(type);
    }
  }
  if (missing.empty()) return extents;

  make_room(folder, needed);
  if (needed > gib) {
    note("writing {} of {} weights to {}, once", format_size(needed), name_of(type),
         folder.string());
  }
  pool.run(std::ssize(missing), [&](std::int64_t index, int /*thread*/) {
    write_copy(model.weights[matrices[missing[index]]], type, extents[missing[index]].file);
  });
  return extents;
}

}  // namespace spillway
