#include "backends/cuda/gpu_traits.h"

#include <cuda_runtime_api.h>

#include "base/error.h"

namespace spillway {

GpuTraits examine(int gpu) {
  const auto ask = [gpu](cudaDeviceAttr attribute) {
    int value = 0;
    if (const cudaError_t status = cudaDeviceGetAttribute(&value, attribute, gpu)) {
      fail(
          "opening the GPU: {}; CUDA {} needs a driver as new, and CUDA_VISIBLE_DEVICES='' does "
          "without",
          cudaGetErrorString(status), CUDART_VERSION / 1000);
    }
    return value;
  };
  const int major = ask(cudaDevAttrComputeCapabilityMajor);
  const int minor = ask(cudaDevAttrComputeCapabilityMinor);
  if (10 * major + minor < 75) {
    refuse(
        "the GPU has compute capability {}.{}, and 7.5 is needed; CUDA_VISIBLE_DEVICES='' does "
        "without it",
        major, minor);
  }
  return {.ampere = major >= 8, .multiprocessors = ask(cudaDevAttrMultiProcessorCount)};
}

}  // namespace spillway
