#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "backends/cuda/launch_stream.h"
#include "transport/nccl/cuda_handles.h"

// Everything that the hand-written kernels use of CUDA, apart from keywords, thread indices and
// __syncthreads. The tests replace this file to run the same kernels on the CPU.
namespace spillway {

using Bfloat16 = __nv_bfloat16;
using Float16 = __half;

// The value of the lane whose number differs by `bits`. The whole warp must call this.
__device__ inline float from_lane(float value, int bits) {
  return __shfl_xor_sync(0xFFFFFFFF, value, bits);
}

// In order with ATen's operators.
template <typename... Parameters, typename... Arguments>
void launch(void (*kernel)(Parameters...), std::int64_t blocks, int threads,
            const Arguments&... arguments) {
  if (blocks == 0) return;
  kernel<<<static_cast<unsigned>(blocks), threads, 0, launch_stream()>>>(arguments...);
  check(cudaGetLastError(), "starting a kernel");
}

}  // namespace spillway
