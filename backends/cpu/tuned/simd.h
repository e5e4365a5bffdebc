#pragma once

// This folder is compiled once per instruction set, into the namespace SPILLWAY_SET. The set is
// enabled here, after every other header, and not by a compiler flag: a flag would let the linker
// choose an AVX-512 copy of some standard template for the whole program.
#include <immintrin.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <utility>

#include "backends/host_device.h"
#include "backends/kernels.h"
#include "backends/thread_pool.h"
#include "program/memory_layout.h"

#if SPILLWAY_BF16_PRODUCTS
#pragma GCC target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,avx512bf16")
#elif SPILLWAY_LANES == 16
#pragma GCC target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")
#else
#pragma GCC target("avx2,fma,f16c")
#endif

#include "backends/cpu/exponential.h"

namespace spillway::SPILLWAY_SET {

constexpr int lanes = SPILLWAY_LANES;

using Floats [[gnu::vector_size(4 * lanes)]] = float;
using Words [[gnu::vector_size(4 * lanes)]] = std::uint32_t;
using Halves [[gnu::vector_size(2 * lanes)]] = std::uint16_t;

#if SPILLWAY_LANES == 16

#define WIDE(operation) _mm512_##operation
using HalvesRegister = __m256i;

// Transposes 4 x 4 blocks of 128 bits.
inline void transpose_blocks(Floats& a, Floats& b, Floats& c, Floats& d) {
  const Floats ab_low = _mm512_shuffle_f32x4(a, b, 0x44);
  const Floats ab_high = _mm512_shuffle_f32x4(a, b, 0xEE);
  const Floats cd_low = _mm512_shuffle_f32x4(c, d, 0x44);
  const Floats cd_high = _mm512_shuffle_f32x4(c, d, 0xEE);
  a = _mm512_shuffle_f32x4(ab_low, cd_low, 0x88);
  b = _mm512_shuffle_f32x4(ab_low, cd_low, 0xDD);
  c = _mm512_shuffle_f32x4(ab_high, cd_high, 0x88);
  d = _mm512_shuffle_f32x4(ab_high, cd_high, 0xDD);
}
inline void transpose_blocks(Floats* rows) {
  transpose_blocks(rows[0], rows[4], rows[8], rows[12]);
}

inline float sum_lanes(Floats x) { return _mm512_reduce_add_ps(x); }
inline float max_lanes(Floats x) { return _mm512_reduce_max_ps(x); }

#else

#define WIDE(operation) _mm256_##operation
using HalvesRegister = __m128i;

// Transposes 2 x 2 blocks of 128 bits.
inline void transpose_blocks(Floats* rows) {
  const Floats low = _mm256_permute2f128_ps(rows[0], rows[4], 0x20);
  rows[4] = _mm256_permute2f128_ps(rows[0], rows[4], 0x31);
  rows[0] = low;
}

inline float sum_lanes(Floats x) {
  return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]));
}
inline float max_lanes(Floats x) {
  return std::max({x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]});
}

#endif

inline Floats splat(float x) { return WIDE(set1_ps)(x); }
inline Words splat_word(std::uint32_t x) { return Words(WIDE(set1_epi32)(static_cast<int>(x))); }
inline Floats multiply_add(Floats a, Floats b, Floats c) { return WIDE(fmadd_ps)(a, b, c); }
inline Floats max(Floats a, Floats b) { return WIDE(max_ps)(a, b); }
inline Floats exp(Floats x) { return exponential<Words>(x); }
inline Words widen(Halves x) { return Words(WIDE(cvtepu16_epi32)(HalvesRegister(x))); }
inline Halves narrow(Words x) { return __builtin_convertvector(x, Halves); }
inline Floats from_float16(Halves x) { return WIDE(cvtph_ps)(HalvesRegister(x)); }
inline Halves to_float16(Floats x) { return Halves(WIDE(cvtps_ph)(x, _MM_FROUND_TO_NEAREST_INT)); }

inline Halves to_bfloat16(Floats x) {
#if SPILLWAY_BF16_PRODUCTS
  return Halves(_mm512_cvtneps_pbh(x));
#else
  const auto bits = Words(x);
  const Words rounded = bits + 0x7FFFU + (bits >> 16U & 1U);
  const auto is_nan = (bits & 0x7FFFFFFFU) > 0x7F800000U;
  return narrow((is_nan ? splat_word(0x7FC00000U) : rounded) >> 16U);
#endif
}

// 0, 1, 2, …
inline Floats lane_numbers() {
  static constexpr float numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return WIDE(loadu_ps)(numbers);
}

// Transposes lanes x lanes words.
[[gnu::always_inline]] inline void transpose(Floats* rows) {
#pragma GCC unroll 4
  for (int first = 0; first < lanes; first += 4) {
    Floats* four = rows + first;
    const Floats ab_low = WIDE(unpacklo_ps)(four[0], four[1]);
    const Floats ab_high = WIDE(unpackhi_ps)(four[0], four[1]);
    const Floats cd_low = WIDE(unpacklo_ps)(four[2], four[3]);
    const Floats cd_high = WIDE(unpackhi_ps)(four[2], four[3]);
    four[0] = WIDE(shuffle_ps)(ab_low, cd_low, 0x44);
    four[1] = WIDE(shuffle_ps)(ab_low, cd_low, 0xEE);
    four[2] = WIDE(shuffle_ps)(ab_high, cd_high, 0x44);
    four[3] = WIDE(shuffle_ps)(ab_high, cd_high, 0xEE);
  }
#pragma GCC unroll 4
  for (int row = 0; row < 4; ++row) transpose_blocks(rows + row);
}

// Reads at most `bytes`, and zeros for the rest of the value.
template <typename Value>
[[gnu::always_inline]] inline Value read(const void* from, std::size_t bytes = sizeof(Value)) {
  if (bytes >= sizeof(Value)) [[likely]] {
    Value whole;
    std::memcpy(&whole, from, sizeof whole);
    return whole;
  }
  Value part{};
  std::memcpy(&part, from, bytes);
  return part;
}

template <typename Value>
[[gnu::always_inline]] inline void write(void* to, Value value, std::size_t bytes = sizeof(Value)) {
  if (bytes >= sizeof(Value)) [[likely]] {
    std::memcpy(to, &value, sizeof value);
  } else {
    const Value part = value;  // or `value` would live in memory on the usual path too
    std::memcpy(to, &part, bytes);
  }
}

// A run of numbers of any type, read and written a vector at a time as float32. Nothing past its
// end is touched.
struct Numbers {
  std::byte* data;
  DType type;
  std::int64_t count;

  [[gnu::always_inline]] Floats load(std::int64_t at) const {
    if (type == DType::float32) return read<Floats>(data + 4 * at, 4 * (count - at));
    const auto halves = read<Halves>(data + 2 * at, 2 * (count - at));
    return type == DType::bfloat16 ? Floats(widen(halves) << 16U) : from_float16(halves);
  }

  [[gnu::always_inline]] void store(std::int64_t at, Floats x) const {
    if (type == DType::float32) return write(data + 4 * at, x, 4 * (count - at));
    write(data + 2 * at, type == DType::bfloat16 ? to_bfloat16(x) : to_float16(x),
          2 * (count - at));
  }
};

inline Numbers numbers(const Matrix& matrix, std::int64_t row, std::int64_t first,
                       std::int64_t count) {
  return {matrix.at(row, first), matrix.type, count};
}

inline Numbers numbers(const float* values, std::int64_t count) {
  return {reinterpret_cast<std::byte*>(const_cast<float*>(values)), DType::float32, count};
}

[[gnu::always_inline]] inline void copy(Numbers from, Numbers to, float scale = 1) {
  for (std::int64_t at = 0; at < to.count; at += lanes) to.store(at, from.load(at) * scale);
}

}  // namespace spillway::SPILLWAY_SET
