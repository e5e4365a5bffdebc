#include "backends/cpu/tuned/tile.h"

namespace spillway::SPILLWAY_SET {
namespace {

// The first or second input of each word, as float32.
template <DType Type>
[[gnu::always_inline]] inline Floats unpack(Words words, int half) {
  if constexpr (Type == DType::float32) return Floats(words);
  if constexpr (Type == DType::bfloat16) return Floats(half ? words & 0xFFFF0000U : words << 16U);
  return from_float16(narrow(half ? words >> 16U : words));
}

// Adds the products of one word of every output.
template <DType Type, int Rows>
[[gnu::always_inline]] inline void add_word(Floats (&sums)[Rows][panel_vectors],
                                            const std::byte* input, Bytes stride,
                                            const std::byte* panel) {
  constexpr bool both_at_once = SPILLWAY_BF16_PRODUCTS && Type == DType::bfloat16;
  constexpr int halves = Type == DType::float32 || both_at_once ? 1 : 2;
  constexpr DType unpacked = both_at_once ? DType::float32 : Type;
#pragma GCC unroll 2
  for (int half = 0; half < halves; ++half) {
    Floats weights[panel_vectors];
#pragma GCC unroll 4
    for (int v = 0; v < panel_vectors; ++v) {
      weights[v] = unpack<unpacked>(read<Words>(panel + v * sizeof(Words)), half);
    }
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const std::byte* at = input + row * stride;
      const Floats x = Type == DType::bfloat16
                           ? unpack<unpacked>(splat_word(read<std::uint32_t>(at)), half)
                           : splat(read<float>(at + 4 * half));
#pragma GCC unroll 4
      for (int v = 0; v < panel_vectors; ++v) {
#if SPILLWAY_BF16_PRODUCTS
        if constexpr (both_at_once) {
          sums[row][v] = _mm512_dpbf16_ps(sums[row][v], __m512bh(weights[v]), __m512bh(x));
          continue;
        }
#endif
        sums[row][v] = multiply_add(weights[v], x, sums[row][v]);
      }
    }
  }
}

// Prefetches a word of every output, some words ahead and bypassing the caches. That reads 5 to 8%
// faster than the hardware prefetcher.
template <int Rows>
[[gnu::always_inline]] inline void fetch_stream(bool streams, const std::byte* word) {
  if (Rows == tile_height || !streams) return;  // a full tile is compute-bound
#pragma GCC unroll 4
  for (Bytes at = 0; at < word_row_bytes; at += cache_line) {
    __builtin_prefetch(word + 2 * kib + at, 0, 0);
  }
}

// Input bytes that go with one word of weights.
constexpr Bytes input_step(DType type) { return type == DType::float16 ? 8 : 4; }

template <DType Type, int Rows>
void multiply_words(const Tile& tile, std::int64_t words) {
  Floats sums[Rows][panel_vectors];
#pragma GCC unroll 24
  for (int i = 0; i < Rows * panel_vectors; ++i) {
    const float* sum = tile.sums + i / panel_vectors * tile.sums_stride + i % panel_vectors * lanes;
    sums[i / panel_vectors][i % panel_vectors] = tile.add_to_sums ? read<Floats>(sum) : Floats{};
  }

  const Bytes stride = tile.input_stride;
  const std::byte* input = tile.input;
  const std::byte* panel = tile.panel;
  const bool streams = tile.streams;
  Lookahead lookahead = tile.lookahead ? *tile.lookahead : Lookahead{};
  for (; words > 0; words -= words_per_turn) {
    lookahead.advance();
    fetch_next_tile<Rows>(input, stride);
    const std::byte* end = panel + std::min<std::int64_t>(words, words_per_turn) * word_row_bytes;
    for (; panel != end; panel += word_row_bytes, input += input_step(Type)) {
      fetch_stream<Rows>(streams, panel);
      add_word<Type>(sums, input, stride, panel);
    }
  }
  if (tile.lookahead) *tile.lookahead = lookahead;

  float* const out = tile.sums;
  const std::int64_t out_stride = tile.sums_stride;
#pragma GCC unroll 24
  for (int i = 0; i < Rows * panel_vectors; ++i) {
    write(out + i / panel_vectors * out_stride + i % panel_vectors * lanes,
          sums[i / panel_vectors][i % panel_vectors]);
  }
}

template <DType Type>
constexpr std::array by_height = {multiply_words<Type, 1>, multiply_words<Type, 2>,
                                  multiply_words<Type, 3>, multiply_words<Type, 4>,
                                  multiply_words<Type, 5>, multiply_words<Type, 6>};

// Transposes up to one vector of bytes from each of `lanes` rows.
[[gnu::always_inline]] inline void pack_square(const std::byte* const* rows, Bytes at, Bytes bytes,
                                               std::byte* to) {
  Floats square[lanes];
#pragma GCC unroll 16
  for (int row = 0; row < lanes; ++row) {
    square[row] = read<Floats>(rows[row] + at, bytes);
#ifndef __clang__                 // which does not see the instruction set that simd.h switches on
    asm("" : "+v"(square[row]));  // or GCC loads it again for each shuffle
#endif
  }
  transpose(square);
#pragma GCC unroll 16
  for (int word = 0; word < lanes; ++word)
    write(to + (at / 4 + word) * word_row_bytes, square[word]);
}

}  // namespace

void pack_panel(std::span<const std::byte* const> rows, Bytes row_bytes, std::byte* panel) {
  constexpr Bytes vector = sizeof(Floats);
  const Bytes whole = row_bytes / vector * vector;
  // Checkpoints do not align their tensors, and a load across two cache lines costs double. So the
  // squares between the first and the last are shifted onto the lines.
  const Bytes past_line = std::bit_cast<std::uintptr_t>(rows[0]) % vector / 4 * 4;
  for (std::size_t first = 0; first < rows.size(); first += lanes) {
    // Lanes past the last row repeat it; nobody reads their sums.
    const std::byte* group[lanes];
    for (int row = 0; row < lanes; ++row) group[row] = rows[std::min(first + row, rows.size() - 1)];
    for (Bytes at = -past_line; whole > 0 && at < whole; at += vector) {
      pack_square(group, std::clamp<Bytes>(at, 0, whole - vector), vector, panel + 4 * first);
    }
    if (whole < row_bytes) pack_square(group, whole, row_bytes - whole, panel + 4 * first);
  }
}

void matmul_tile(const Tile& tile) {
  const auto matmul = (tile.type == DType::bfloat16  ? by_height<DType::bfloat16>
                       : tile.type == DType::float32 ? by_height<DType::float32>
                                                     : by_height<DType::float16>)[tile.rows - 1];
  if (tile.type == DType::float32) return matmul(tile, tile.inputs);
  const std::int64_t words = tile.inputs / 2;
  matmul(tile, words);
  if (tile.inputs % 2 == 0) return;

  // What follows an odd last input may be anything, and NaN times a zero weight is NaN.
  const Bytes step = input_step(tile.type);
  std::uint64_t last[tile_height] = {};
  for (int row = 0; row < tile.rows; ++row) {
    std::memcpy(&last[row], tile.input + row * tile.input_stride + words * step, step / 2);
  }
  Tile rest = tile;
  rest.input = reinterpret_cast<const std::byte*>(last);
  rest.input_stride = sizeof last[0];
  rest.panel += words * word_row_bytes;
  rest.add_to_sums = true;
  matmul(rest, 1);
}

}  // namespace spillway::SPILLWAY_SET
