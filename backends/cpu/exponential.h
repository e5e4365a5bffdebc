#pragma once

#include <cstdint>

namespace spillway {

// eˣ within 2 ulp, for a float or a vector of them, with `Bits` the unsigned type of the same
// shape. Exactly 1 at 0, exactly 0 below -87, finite above 88, and NaN for NaN.
template <typename Bits, typename Value>
[[gnu::always_inline]] inline Value exponential(Value x) {
  const Value zero{};
  const Value bounded = x > 88.0F ? zero + 88.0F : x;
  // Adding 1.5 · 2²³ rounds to a whole number, and leaves that number in the low bits.
  constexpr float rounder = 12582912.0F;
  const Value shifted = bounded * 1.44269504F + rounder;
  const Value power = shifted - rounder;
  // ln 2 in two parts, the first so short that its product is exact.
  const Value rest = bounded - power * 0.693359375F + power * 2.12194440e-4F;

  Value series = rest * (1.0F / 5040) + 1.0F / 720;
  series = series * rest + 1.0F / 120;
  series = series * rest + 1.0F / 24;
  series = series * rest + 1.0F / 6;
  series = series * rest + 0.5F;
  series = series * rest + 1.0F;
  series = series * rest + 1.0F;
  const Bits two_to_power = (__builtin_bit_cast(Bits, shifted) + 127U) << 23U;
  const Value result = series * __builtin_bit_cast(Value, two_to_power);
  return x < -87.0F ? zero : result;
}

}  // namespace spillway
