#pragma once

#include <span>

#include "transport/step.h"

namespace spillway {

// Applies a pick's penalties and sampling to one row of logits, which it may overwrite.
// Called for many rows at once, from several threads.
Choice choose(const Pick& pick, std::span<float> logits);

}  // namespace spillway
