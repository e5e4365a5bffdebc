#pragma once

#include "backends/device.h"

// What libspillway_cuda.so exports. `kernels` is as gpu_kernels_name gives it. The caller owns the
// result.
extern "C" spillway::Device* spillway_cuda_device(int gpu, const char* kernels);
