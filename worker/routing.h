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
  std::vector<std::int64_t> offsets;  // into both: where each expert's begin, and then their end
};

// `logits` is [tokens, experts]. A row that is not finite gets weights that are not either.
Routing route(const ExpertsOp& op, std::span<const float> logits);

}  // namespace spillway
