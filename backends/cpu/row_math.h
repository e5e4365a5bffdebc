#pragma once

#include <span>

// Vectorised passes over one row of logits, in this CPU's best instruction set.
namespace spillway {

// NaN if any value is.
float largest(std::span<const float> values);

// The sum of exp((value - shift) · scale). Each term is also stored in `terms` unless that is null;
// it may be the values themselves.
float sum_exp(std::span<const float> values, float shift, float scale, float* terms = nullptr);

// The index of the first value at or after `from` that is at least `threshold`, or the size.
std::size_t find_at_least(std::span<const float> values, std::size_t from, float threshold);

}  // namespace spillway
