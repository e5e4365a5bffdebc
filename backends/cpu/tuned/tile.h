#pragma once

#include "backends/cpu/tuned/simd.h"

// The micro-kernel of every matmul, attention's included.
//
// Weights are cut into panels of `panel_width` outputs and transposed in 32-bit words, each one
// float32 or two 16-bit inputs: [words, panel_width]. A lane thus sums one output from its first
// input to its last, so a result does not depend on the other rows, the threads or the paging.
namespace spillway::SPILLWAY_SET {

constexpr int panel_vectors = lanes / 4;
constexpr int panel_width = panel_vectors * lanes;
constexpr int tile_height = 6;  // with a panel's vectors, fills the registers
constexpr Bytes cache_line = 64;
constexpr Bytes word_row_bytes = 4 * panel_width;

// The size of a panel whose rows have `row_bytes` each.
constexpr Bytes panel_bytes(Bytes row_bytes) {
  return round_up(row_bytes, tile_row_bytes) * panel_width;
}

// Makes a panel of the `row_bytes` at each of up to `panel_width` rows.
void pack_panel(std::span<const std::byte* const> rows, Bytes row_bytes, std::byte* panel);

// Memory that is needed next, prefetched a few cache lines at a time between multiplications.
struct Lookahead {
  const std::byte* row = nullptr;
  std::int64_t rows = 0;
  Bytes row_bytes = 0;
  Bytes stride = 0;
  Bytes at = 0;
  int lines_per_turn = 0;

  [[gnu::always_inline]] void advance() {
    for (int line = 0; line < lines_per_turn && rows > 0; ++line) {
      __builtin_prefetch(row + at, 0, 2);
      at += cache_line;
      if (at >= row_bytes) {
        at = 0;
        row += stride;
        --rows;
      }
    }
  }
};

constexpr int words_per_turn = 16;

// Prefetches one cache line of each input row of the next tile.
template <int Rows>
[[gnu::always_inline]] inline void fetch_next_tile(const std::byte* input, Bytes stride) {
  if constexpr (Rows == tile_height) {
#pragma GCC unroll 6
    for (int row = Rows; row < 2 * Rows; ++row) __builtin_prefetch(input + row * stride, 0, 2);
  }
}

// sums (+)= input · panel
struct Tile {
  DType type;              // of the panel
  const std::byte* input;  // [rows, inputs], bfloat16 if the panel is and otherwise float32
  Bytes input_stride;
  int rows;  // at most tile_height
  std::int64_t inputs;
  const std::byte* panel;
  float* sums;  // [rows, panel_width]
  std::int64_t sums_stride;
  bool add_to_sums;
  Lookahead* lookahead = nullptr;
  bool streams = false;  // the panel is read once, straight from memory
};

void matmul_tile(const Tile& tile);

}  // namespace spillway::SPILLWAY_SET
