#include "model/read_rows.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "base/file.h"

namespace spillway {
namespace {

// A read this large would only crowd the page cache. Smaller ones may well be repeated.
constexpr Bytes large_read = 32 * mib;

void compute_rows(const Weight& weight, std::int64_t first, std::int64_t count, DType type,
                  std::byte* into) {
  std::vector<float> row(weight.columns);
  for (std::int64_t i = 0; i < count; ++i) {
    weight.compute(first + i, row);
    convert_numbers(row.data(), DType::float32, into + i * weight.columns * size_of(type), type,
                    weight.columns);
  }
}

void read_contiguous(const File& file, Bytes offset, DType stored_type, std::int64_t count,
                     DType type, std::byte* into) {
  if (type == stored_type) return file.read(offset, std::span(into, count * size_of(type)));
  constexpr std::int64_t step = 64 * 1024;  // stays in the CPU's cache
  const Bytes size = size_of(stored_type);
  std::vector<std::byte> buffer(std::min(step, count) * size);
  for (std::int64_t done = 0; done < count; done += step) {
    const std::int64_t now = std::min(step, count - done);
    file.read(offset + done * size, std::span(buffer).first(now * size));
    convert_numbers(buffer.data(), stored_type, into + done * size_of(type), type, now);
  }
}

// Reads a view with any strides, a tile at a time. A tile is a few hundred lines, each a run of the
// file along the axis whose elements lie closer together.
template <typename Element>
class TileReader {
 public:
  TileReader(const File& file, const Stored& stored)
      : file_(file),
        stored_(stored),
        transposed_(stored.row_stride < stored.column_stride),
        along_(std::min(stored.row_stride, stored.column_stride)),
        across_(std::max(stored.row_stride, stored.column_stride)) {}

  void read(std::int64_t first, std::int64_t count, std::int64_t columns, DType type,
            std::byte* into) {
    const std::int64_t run = divide_up(max_run, std::max<std::int64_t>(along_, 1));
    const std::int64_t tile_rows = transposed_ ? run : max_lines;
    const std::int64_t tile_columns = transposed_ ? max_lines : run;
    for (std::int64_t column = 0; column < columns; column += tile_columns) {
      const std::int64_t width = std::min(tile_columns, columns - column);
      for (std::int64_t row = 0; row < count; row += tile_rows) {
        const std::int64_t height = std::min(tile_rows, count - row);
        fetch(first + row, column, height, width);
        for (std::int64_t i = 0; i < height; ++i) {
          emit_row(i, width, type, into + ((row + i) * columns + column) * size_of(type));
        }
      }
    }
  }

 private:
  static constexpr std::int64_t max_lines = 256;
  static constexpr std::int64_t max_run = 2048;
  static constexpr std::int64_t max_gap = 1024;  // cheaper to read than to skip with a second call
  static constexpr Bytes size = sizeof(Element);

  void fetch(std::int64_t row, std::int64_t column, std::int64_t height, std::int64_t width) {
    const Bytes start =
        stored_.offset + (row * stored_.row_stride + column * stored_.column_stride) * size;
    const std::int64_t lines = transposed_ ? width : height;
    const std::int64_t run = ((transposed_ ? height : width) - 1) * along_ + 1;
    const bool dense = across_ - run <= max_gap;
    // An odd number of cache lines, so that a column of the tile spreads over all the cache's sets.
    pitch_ = dense ? across_ : round_up(run, 128 / size) + 64 / size;
    tile_.resize((lines - 1) * pitch_ + run);
    if (dense) return file_.read(start, std::as_writable_bytes(std::span(tile_)));
    for (std::int64_t line = 0; line < lines; ++line) {
      file_.read(start + line * across_ * size,
                 std::as_writable_bytes(std::span(tile_).subspan(line * pitch_, run)));
    }
  }

  void emit_row(std::int64_t row, std::int64_t width, DType type, std::byte* into) {
    const Element* from = tile_.data() + row * (transposed_ ? along_ : pitch_);
    const std::int64_t step = transposed_ ? pitch_ : along_;
#pragma GCC unroll 8
    for (std::int64_t i = 0; i < width; ++i) row_[i] = from[i * step];
    convert_numbers(row_.data(), stored_.type, into, type, width);
  }

  const File& file_;
  const Stored& stored_;
  bool transposed_;
  std::int64_t along_;      // the stride within a line
  std::int64_t across_;     // and between lines, in the file
  std::int64_t pitch_ = 0;  // and in the tile
  std::vector<Element> tile_;
  std::array<Element, max_run> row_{};
};

// The kernel's own readahead does not follow strided reads, and cuts short a longer request.
void read_ahead(const File& file, Bytes offset, Bytes length) {
  constexpr Bytes window = 128 * kib;
  for (Bytes done = 0; done < length; done += window) {
    ::posix_fadvise(file.descriptor(), offset + done, window, POSIX_FADV_WILLNEED);
  }
}

void drop_if_large(const File& file, Bytes offset, Bytes length) {
  if (length >= large_read) ::posix_fadvise(file.descriptor(), offset, length, POSIX_FADV_DONTNEED);
}

}  // namespace

void read_rows(const Weight& weight, std::int64_t first, std::int64_t count, DType type,
               std::byte* into) {
  if (first < 0 || count < 0 || first + count > weight.rows) {
    fail("{} has no rows {} to {}", weight.names.front(), first, first + count);
  }
  if (weight.compute) return compute_rows(weight, first, count, type, into);
  if (!weight.stored) fail("{} is in no checkpoint", weight.names.front());

  const Stored& stored = *weight.stored;
  const File file(stored.file, O_RDONLY);
  const Bytes size = size_of(stored.type);
  if (stored.column_stride == 1 && stored.row_stride == weight.columns) {
    const Bytes offset = stored.offset + first * weight.columns * size;
    read_contiguous(file, offset, stored.type, count * weight.columns, type, into);
    return drop_if_large(file, offset, count * weight.columns * size);
  }

  // Every range of rows may touch every page, so the pages come with the first and go with the
  // last.
  const Bytes extent = weight.stored_extent();
  const bool sweeping = count > 1;
  if (sweeping && first == 0) read_ahead(file, stored.offset, extent);
  if (size == 4) {
    TileReader<std::uint32_t>(file, stored).read(first, count, weight.columns, type, into);
  } else {
    TileReader<std::uint16_t>(file, stored).read(first, count, weight.columns, type, into);
  }
  if (sweeping && first + count == weight.rows) drop_if_large(file, stored.offset, extent);
}

void read_held_rows(const Weight& weight, std::int64_t first, std::int64_t count, Precision held,
                    std::byte* into) {
  if (!held.quantized()) {
    read_rows(weight, first, count, held.type, into);
    if (weight.addend == 0) return;
    // Only small weights have an addend, and they are held in float32.
    for (float& value : std::span(reinterpret_cast<float*>(into), count * weight.columns)) {
      value += weight.addend;
    }
    return;
  }
  const bool strided = weight.stored && weight.stored->column_stride != 1;
  const std::int64_t step = std::min(count, divide_up(strided ? mib : 64 * kib, weight.columns));
  std::vector<float> numbers(step * weight.columns);
  for (std::int64_t done = 0; done < count; done += step) {
    const std::int64_t now = std::min(step, count - done);
    read_rows(weight, first + done, now, DType::float32,
              reinterpret_cast<std::byte*>(numbers.data()));
    for (std::int64_t row = 0; row < now; ++row, into += held.row_bytes(weight.columns)) {
      quantize_row(std::span(numbers).subspan(row * weight.columns, weight.columns),
                   held.quantization, into);
    }
  }
}

}  // namespace spillway
