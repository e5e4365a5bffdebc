#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "model/model.h"
#include "planner/footprint.h"

namespace spillway {

// Some rows of a weight: whole tiles, and few enough to pass through the processor's cache.
struct RowBand {
  const Weight* weight;
  DType type;
  std::int64_t first;
  std::int64_t rows;

  // Grows `buffer` as needed, and returns the part that it filled.
  std::span<std::byte> read(std::vector<std::byte>& buffer) const {
    const std::size_t bytes = rows * weight->columns * size_of(type);
    if (buffer.size() < bytes) buffer.resize(bytes);
    read_rows(*weight, first, rows, type, buffer.data());
    return {buffer.data(), bytes};
  }
};

inline std::vector<RowBand> row_bands(const Weight& weight, DType type) {
  // A transposed weight takes one read for each column of a band, so its bands are taller.
  const Bytes bytes = weight.stored && weight.stored->column_stride != 1 ? 8 * mib : mib / 2;
  const std::int64_t most = round_up(divide_up(bytes, weight.columns * size_of(type)), tile_rows);
  std::vector<RowBand> bands;
  for (std::int64_t first = 0; first < weight.rows; first += most) {
    bands.push_back({&weight, type, first, std::min(most, weight.rows - first)});
  }
  return bands;
}

}  // namespace spillway
