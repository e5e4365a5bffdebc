#include "model/quantization.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/vectorised.h"

namespace spillway {
namespace {

constexpr std::array<std::string_view, 3> names{"none", "int8", "int4"};

// The number furthest from zero, with its sign. Comparing bits puts NaN furthest of all.
template <int Count>
[[gnu::always_inline]] inline float extreme(const float* numbers) {
  std::uint32_t furthest = 0;
  for (int i = 0; i < Count; ++i) {
    furthest = std::max(furthest, std::rotl(std::bit_cast<std::uint32_t>(numbers[i]), 1));
  }
  return std::bit_cast<float>(std::rotr(furthest, 1));
}

// The nearest whole number from `minimum` to `maximum`; `minimum` for NaN.
[[gnu::always_inline]] inline float nearest(float number, float minimum, float maximum) {
  return std::rint(number > minimum ? (number < maximum ? number : maximum) : minimum);
}

[[gnu::always_inline]] inline float inverse(float scale) { return scale == 0 ? 0 : 1 / scale; }

[[SPILLWAY_VECTORISED]] void quantize_int8(const float* __restrict numbers,
                                           std::uint8_t* __restrict block) {
  constexpr BlockFormat format = block_format(Quantization::int8);
  const float scale = extreme<format.numbers>(numbers) / 127;
  const float factor = inverse(scale);
  std::memcpy(block, &scale, sizeof scale);
  for (int i = 0; i < format.numbers; ++i) {
    block[4 + i] = static_cast<int>(nearest(numbers[i] * factor, -127, 127)) + format.zero;
  }
}

// With 16 levels it pays to try a few steps, and to fit the scale of each by least squares.
template <int Count>
[[gnu::always_inline]] inline float best_int4_scale(const float* numbers) {
  const float furthest = extreme<Count>(numbers);
  float best_scale = furthest / -8;
  float best_fit = 0;
  for (const float level : {-7.0F, -7.6F, -8.2F, -8.8F}) {
    const float factor = level * inverse(furthest);
    float along = 0;
    float squares = 0;
#pragma omp simd reduction(+ : along, squares)
    for (int i = 0; i < Count; ++i) {
      const float code = nearest(numbers[i] * factor, -8, 7);
      along += code * numbers[i];
      squares += code * code;
    }
    const float scale = along * inverse(squares);
    best_scale = scale * along > best_fit ? scale : best_scale;
    best_fit = std::max(best_fit, scale * along);
  }
  return best_scale;
}

[[SPILLWAY_VECTORISED]] void quantize_int4(const float* __restrict numbers,
                                           std::uint8_t* __restrict block) {
  constexpr BlockFormat format = block_format(Quantization::int4);
  constexpr int size = format.group_size();
  std::array<float, format.groups> factors{};
  for (int group = 0; group < format.groups; ++group) {
    const auto bits = std::bit_cast<std::uint32_t>(best_int4_scale<size>(numbers + group * size));
    const auto scale = static_cast<std::uint16_t>(bits >> 16U);
    std::memcpy(block + 2 * group, &scale, sizeof scale);
    factors[group] = inverse(std::bit_cast<float>(bits & 0xFFFF0000U));
  }
  for (int i = 0; i < size; ++i) {
    const float low = nearest(numbers[i] * factors[0], -8, 7) + format.zero;
    const float high = nearest(numbers[size + i] * factors[1], -8, 7) + format.zero;
    block[4 + i] = static_cast<int>(low + 16 * high);
  }
}

}  // namespace

std::string_view name_of(Quantization quantization) {
  return names[static_cast<std::size_t>(quantization)];
}

Quantization parse_quantization(std::string_view name) {
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) refuse("'{}' is not a quantisation; use int8 or int4", name);
  return static_cast<Quantization>(found - names.begin());
}

void quantize_row(std::span<const float> row, Quantization quantization, std::byte* into) {
  const auto quantize = quantization == Quantization::int8 ? quantize_int8 : quantize_int4;
  const BlockFormat format = block_format(quantization);
  auto* block = reinterpret_cast<std::uint8_t*>(into);
  for (; std::ssize(row) >= format.numbers; row = row.subspan(format.numbers)) {
    quantize(row.data(), block);
    block += format.bytes();
  }
  if (row.empty()) return;
  std::array<float, block_format(Quantization::int8).numbers> padded{};
  std::ranges::copy(row, padded.begin());
  quantize(padded.data(), block);
}

}  // namespace spillway
