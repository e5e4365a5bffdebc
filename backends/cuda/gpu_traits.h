#pragma once

namespace spillway {

struct GpuTraits {
  bool ampere;  // or later, and so has bfloat16 matmuls and flash attention
  int multiprocessors;
};

// Throws if the GPU or its driver is too old.
GpuTraits examine(int gpu);

}  // namespace spillway
