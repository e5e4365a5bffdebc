#pragma once

#include "worker/device.h"

// What libspillway_cuda.so exports. `fused` chooses the hand-written kernels. The caller owns the
// result.
extern "C" spillway::Device* spillway_cuda_device(int gpu, bool fused);
