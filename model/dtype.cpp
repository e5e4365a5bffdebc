#include "model/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstring>

#include "base/error.h"
#include "base/vectorised.h"

namespace spillway {
namespace {

constexpr std::array<std::string_view, 3> names{"float32", "bfloat16", "float16"};

// Each format goes to and from the bits of a float32. None branches, so that the loops vectorise.
using Word = std::uint32_t;

constexpr Word infinity = 0x7f800000;

constexpr Word choose(bool condition, Word yes, Word no) {
  const Word mask = -static_cast<Word>(condition);
  return (yes & mask) | (no & ~mask);
}

struct Float32 {
  using Bits = Word;
  static Word widen(Word bits) { return bits; }
  static Word narrow(Word bits) { return bits; }
};

struct BFloat16 {
  using Bits = std::uint16_t;
  static Word widen(Word bits) { return bits << 16; }
  static Word narrow(Word bits) {
    const Word rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return choose((bits & 0x7fffffff) > infinity, 0x7fc0, rounded);
  }
};

struct Float16 {
  using Bits = std::uint16_t;
  static constexpr Word bias_gap = (127 - 15) << 23;

  static Word widen(Word bits) {
    const auto size = static_cast<std::int32_t>(bits & 0x7fff);
    const Word normal = (size << 13) + choose(size >= 0x7c00, 2 * bias_gap, bias_gap);
    const auto subnormal = std::bit_cast<Word>(static_cast<float>(size) * 0x1p-24F);
    return (bits & 0x8000) << 16 | choose(size < 0x400, subnormal, normal);
  }

  static Word narrow(Word bits) {
    const Word size = bits & 0x7fffffff;
    const Word normal = std::min<Word>((size - bias_gap + 0xfff + (size >> 13 & 1)) >> 13, 0x7c00);
    // Floats just above 0.5 lie 2⁻²⁴ apart, as subnormal halves do, so the sum does the rounding.
    const Word subnormal =
        std::bit_cast<Word>(std::bit_cast<float>(size) + 0.5F) - std::bit_cast<Word>(0.5F);
    const Word number = choose(size < std::bit_cast<Word>(0x1p-14F), subnormal, normal);
    return (bits >> 16 & 0x8000) | choose(size > infinity, 0x7e00, number);
  }
};

template <typename From, typename To>
[[gnu::always_inline]] inline void convert(const std::byte* from, std::byte* to,
                                           std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    typename From::Bits in;
    std::memcpy(&in, from + i * sizeof in, sizeof in);
    const typename To::Bits out = To::narrow(From::widen(in));
    std::memcpy(to + i * sizeof out, &out, sizeof out);
  }
}

[[SPILLWAY_VECTORISED]] void convert_unlike(const std::byte* from, DType from_type, std::byte* to,
                                            DType to_type, std::int64_t count) {
  using enum DType;
  if (from_type == float32 && to_type == bfloat16) convert<Float32, BFloat16>(from, to, count);
  if (from_type == float32 && to_type == float16) convert<Float32, Float16>(from, to, count);
  if (from_type == bfloat16 && to_type == float32) convert<BFloat16, Float32>(from, to, count);
  if (from_type == bfloat16 && to_type == float16) convert<BFloat16, Float16>(from, to, count);
  if (from_type == float16 && to_type == float32) convert<Float16, Float32>(from, to, count);
  if (from_type == float16 && to_type == bfloat16) convert<Float16, BFloat16>(from, to, count);
}

}  // namespace

std::string_view name_of(DType type) { return names[static_cast<std::size_t>(type)]; }

DType parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) {
    refuse("'{}' is not a number type: use float32, bfloat16 or float16", name);
  }
  return static_cast<DType>(found - names.begin());
}

void convert_numbers(const void* from, DType from_type, void* to, DType to_type,
                     std::int64_t count) {
  if (from_type == to_type) {
    std::memcpy(to, from, count * size_of(to_type));
  } else {
    convert_unlike(static_cast<const std::byte*>(from), from_type, static_cast<std::byte*>(to),
                   to_type, count);
  }
}

}  // namespace spillway
