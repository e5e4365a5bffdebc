#pragma once

#include <cstdint>
#include <vector>

#include "backends/device.h"
#include "backends/device_check.h"

namespace spillway {

// Runs every kernel on both devices, with shapes and options drawn from `seed`.
std::vector<KernelCheck> compare_kernels(Device& tested, Device& reference, DType type,
                                         std::uint32_t seed);

}  // namespace spillway
