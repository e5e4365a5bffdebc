#pragma once

#include <vector>

#include "program/ops.h"

namespace spillway {

// The one place that says what a block computes. The ops point into the model.
std::vector<Op> lower(const Model& model, const Block& block);

// Every weight that the block reads, in the order in which it reads them.
std::vector<WeightId> weights_of(const Model& model, const Block& block);

}  // namespace spillway
