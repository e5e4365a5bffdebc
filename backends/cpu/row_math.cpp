#include "backends/cpu/row_math.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "backends/cpu/exponential.h"
#include "base/vectorised.h"

namespace spillway {

[[SPILLWAY_VECTORISED]] float largest(std::span<const float> values) {
  const float* value = values.data();
  float top = -std::numeric_limits<float>::infinity();
  int unordered = 0;
#pragma omp simd reduction(max : top) reduction(| : unordered)
  for (std::size_t i = 0; i < values.size(); ++i) {
    top = value[i] > top ? value[i] : top;
    unordered |= static_cast<int>(std::isnan(value[i]));
  }
  return unordered ? std::numeric_limits<float>::quiet_NaN() : top;
}

[[SPILLWAY_VECTORISED]] float sum_exp(std::span<const float> values, float shift, float scale,
                                      float* terms) {
  // Short runs are summed in float32 and their sums in float64, so a long row loses no precision.
  std::array<float, 1024> unwanted;
  double total = 0;
  for (std::size_t first = 0; first < values.size(); first += unwanted.size()) {
    const std::size_t count = std::min(unwanted.size(), values.size() - first);
    const float* value = values.data() + first;
    float* term = terms ? terms + first : unwanted.data();
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (std::size_t i = 0; i < count; ++i) {
      term[i] = exponential<std::uint32_t>((value[i] - shift) * scale);
      sum += term[i];
    }
    total += sum;
  }
  return static_cast<float>(total);
}

[[SPILLWAY_VECTORISED]] std::size_t find_at_least(std::span<const float> values, std::size_t from,
                                                  float threshold) {
  constexpr std::size_t run = 64;
  for (; from + run <= values.size(); from += run) {
    const float* value = values.data() + from;
    int found = 0;
#pragma omp simd reduction(| : found)
    for (std::size_t i = 0; i < run; ++i) found |= static_cast<int>(value[i] >= threshold);
    if (found) break;
  }
  while (from < values.size() && !(values[from] >= threshold)) ++from;
  return from;
}

}  // namespace spillway
