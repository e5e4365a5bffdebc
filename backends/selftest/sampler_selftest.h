#pragma once

#include <cstdint>

#include "backends/device.h"
#include "backends/device_check.h"

namespace spillway {

// Compares a device's Sampler with `sample_row`, on logits and requests of every kind drawn from
// `seed`. The error is the largest among the scores, and infinite if any token differs.
KernelCheck compare_samples(Device& device, std::uint32_t seed, int max_tokens = 9000);

}  // namespace spillway
