#include "worker/weights/offload_copy.h"

#include <fcntl.h>
#include <xxhash.h>

#include <algorithm>
#include <utility>

#include "base/disk.h"
#include "base/log.h"
#include "model/read_rows.h"
#include "program/memory_layout.h"
#include "worker/weights/row_bands.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;
using Checksums = std::vector<std::uint64_t>;

Bytes matrix_bytes(const Weight& weight, Precision held) {
  return weight.rows * held.row_bytes(weight.columns);
}

Checksums checksums_of(std::span<const std::byte> rows, std::int64_t first_row, Bytes row_bytes) {
  Checksums sums;
  for (std::int64_t tile = first_row / tile_rows; !rows.empty(); ++tile) {
    const std::size_t bytes = std::min<std::size_t>(rows.size(), tile_rows * row_bytes);
    sums.push_back(XXH3_64bits_withSeed(rows.data(), bytes, tile));
    rows = rows.subspan(bytes);
  }
  return sums;
}

// The copy gets its name only once it is whole.
fs::path write_if_missing(const Weight& weight, Precision held, const fs::path& path) {
  if (OffloadCopy::exists(weight, held, path)) return path;
  const File pending(fs::path(path) += ".part", O_WRONLY | O_CREAT, 0600);
  lock(pending);  // another rank or run may be making the same copy
  if (OffloadCopy::exists(weight, held, path)) {
    fs::remove(pending.path());
    return path;
  }
  const Bytes row_bytes = held.row_bytes(weight.columns);
  std::vector<std::byte> buffer;
  Checksums all;
  for (const RowBand& band : row_bands(weight, held)) {
    const std::span<const std::byte> rows = band.read(buffer);
    pending.write(band.first * row_bytes, rows);
    ::sync_file_range(pending.descriptor(), band.first * row_bytes, std::ssize(rows),
                      SYNC_FILE_RANGE_WRITE);
    std::ranges::copy(checksums_of(rows, band.first, row_bytes), std::back_inserter(all));
  }
  pending.write(matrix_bytes(weight, held), std::as_bytes(std::span(all)));
  pending.sync();
  ::posix_fadvise(pending.descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  fs::rename(pending.path(), path);
  return path;
}

}  // namespace

Bytes OffloadCopy::file_bytes(const Weight& weight, Precision held) {
  return matrix_bytes(weight, held) + 8 * divide_up(weight.rows, tile_rows);
}

bool OffloadCopy::exists(const Weight& weight, Precision held, const fs::path& path) {
  std::error_code missing;
  return std::cmp_equal(fs::file_size(path, missing), file_bytes(weight, held));
}

OffloadCopy::OffloadCopy(const Weight& weight, Precision held, const fs::path& path)
    : weight_(weight),
      held_(held),
      row_bytes_(held.row_bytes(weight.columns)),
      file_(write_if_missing(weight, held, path)),
      checksums_(divide_up(weight.rows, tile_rows)),
      verified_(checksums_.size()) {
  File(path, O_RDONLY)
      .read(matrix_bytes(weight, held), std::as_writable_bytes(std::span(checksums_)));
}

std::byte* OffloadCopy::read(std::int64_t first_row, std::int64_t rows, std::byte* buffer) {
  const Bytes bytes = rows * row_bytes_;
  try {
    std::byte* const landed = file_.read(first_row * row_bytes_, bytes, buffer);
    if (verify(first_row, std::span(landed, bytes))) return landed;
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): cut short or removed
  }
  repair(first_row, std::span(buffer, bytes));
  return buffer;
}

bool OffloadCopy::verify(std::int64_t first_row, std::span<const std::byte> rows) {
  const std::int64_t first = first_row / tile_rows;
  const std::int64_t tiles = divide_up(std::ssize(rows), tile_rows * row_bytes_);
  const std::string version = file_.version();
  std::unique_lock lock(mutex_);
  if (std::exchange(verified_version_, version) != version)
    verified_.assign(verified_.size(), false);
  const auto marks = verified_.begin() + first;
  if (std::count(marks, marks + tiles, true) == tiles) return true;

  lock.unlock();
  const Checksums sums = checksums_of(rows, first_row, row_bytes_);
  lock.lock();
  if (!std::equal(sums.begin(), sums.end(), checksums_.begin() + first)) return false;
  if (verified_version_ == version) std::fill_n(verified_.begin() + first, tiles, true);
  return true;
}

void OffloadCopy::repair(std::int64_t first_row, std::span<std::byte> rows) {
  read_held_rows(weight_, first_row, std::ssize(rows) / row_bytes_, held_, rows.data());
  const Checksums sums = checksums_of(rows, first_row, row_bytes_);

  const std::scoped_lock lock(mutex_);
  if (!std::exchange(warned_, true)) warn("{} is damaged; rebuilding it", file_.path().string());
  if (fs::create_directories(file_.path().parent_path())) {
    fs::permissions(file_.path().parent_path(), fs::perms::owner_all);
  }
  std::ranges::copy(sums, checksums_.begin() + first_row / tile_rows);
  const File file(file_.path(), O_WRONLY | O_CREAT, 0600);
  file.write(first_row * row_bytes_, rows);
  file.write(matrix_bytes(weight_, held_), std::as_bytes(std::span(checksums_)));
}

}  // namespace spillway
