#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "model/model.h"
#include "model/read_rows.h"
#include "program/memory_layout.h"

namespace spillway {

// Some rows of a weight: whole tiles, and few enough to fit in the CPU cache.
struct RowBand {
  const Weight* weight;
  Precision held;
  std::int64_t first;
  std::int64_t rows;

  // Grows `buffer` as needed, and returns the part that it filled.
  std::span<std::byte> read(std::vector<std::byte>& buffer) const {
    const std::size_t bytes = rows * held.row_bytes(weight->columns);
    if (buffer.size() < bytes) buffer.resize(bytes);
    read_held_rows(*weight, first, rows, held, buffer.data());
    return {buffer.data(), bytes};
  }
};

inline std::vector<RowBand> row_bands(const Weight& weight, Precision held) {
  // A transposed weight takes one read for each column of a band, so its bands are taller.
  const Bytes bytes = weight.stored && weight.stored->column_stride != 1 ? 8 * mib : mib / 2;
  const std::int64_t max_rows =
      round_up(divide_up(bytes, held.row_bytes(weight.columns)), tile_rows);
  std::vector<RowBand> bands;
  for (std::int64_t first = 0; first < weight.rows; first += max_rows) {
    bands.push_back({&weight, held, first, std::min(max_rows, weight.rows - first)});
  }
  return bands;
}

}  // namespace spillway
