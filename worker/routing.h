#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "program/ops.h"

namespace spillway {

// The tokens that chose each expert, one expert after another.
struct Routing {
  std::vector<std::int32_t> rows;
  std::vector<float> weights;         // with `rows`
  std::vector<std::int64_t> offsets;  // expert i has the entries from offsets[i] to offsets[i + 1]
};

// `logits` is [tokens, experts]. A token with a NaN among its logits gets NaN weights.
Routing route(const ExpertsOp& op, std::span<const float> logits);

}  // namespace spillway
