#pragma once

#include <cstdint>

#include "worker/device.h"
#include "worker/device_check.h"

namespace spillway {

// Holds a device's Picker against `choose`, with logits and picks of every kind drawn from `seed`.
// The error is the largest among the scores, and infinite if any token differs.
KernelCheck compare_picks(Device& device, std::uint32_t seed, int most_tokens = 9000);

}  // namespace spillway
