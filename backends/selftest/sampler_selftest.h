#pragma once

#include <cstdint>

#include "backends/device.h"
#include "backends/device_check.h"

namespace spillway {

// Holds a device's Picker against `sample_row`, with logits and picks of every kind drawn from
// `seed`. The error is the largest among the scores, and infinite if any token differs.
KernelCheck compare_samples(Device& device, std::uint32_t seed, int max_tokens = 9000);

}  // namespace spillway
