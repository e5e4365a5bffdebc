#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <cstdint>
#include <functional>

// CUDA's language for the processor, where one block runs at a time.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
#define __global__
#define __device__
#define __shared__ static

namespace spillway {

using Bfloat16 = c10::BFloat16;
using Float16 = c10::Half;

inline struct {
  unsigned x;
} blockIdx, threadIdx;

void __syncthreads();
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
float from_lane(float value, int bits);
void run_grid(std::int64_t blocks, int threads, const std::function<void()>& kernel);

template <typename... Parameters, typename... Arguments>
void launch(void (*kernel)(Parameters...), std::int64_t blocks, int threads,
            const Arguments&... arguments) {
  run_grid(blocks, threads, [&] { kernel(arguments...); });
}

}  // namespace spillway
