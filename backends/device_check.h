#pragma once

#include <string>
#include <vector>

#include "base/types.h"
#include "model/quantization.h"

// Identifies, measures and tests a device's kernels. `gpu` is -1 for the CPU.
namespace spillway {

// "avx512-bf16", "avx512", "avx2" or "portable": the best that this CPU supports, or the one that
// SPILLWAY_KERNELS names.
std::string cpu_kernels_name();

// "aten", or "fused" or "graphs" if SPILLWAY_GPU_KERNELS says so.
std::string gpu_kernels_name();

// Of the toolkit that the CUDA module was built with; empty if there is no module.
std::string cuda_version();

std::string libtorch_version();

struct ComputeSpeed {
  double flops = 0;             // per second, in a matmul with many rows
  double bytes_per_second = 0;  // of weights, in a matmul with one row
  double upload = 0;            // bytes per second, from host memory to a GPU
};

// Takes about a tenth of a second and at most `memory` bytes.
ComputeSpeed measure_compute(int gpu, int threads, Precision precision, Bytes memory = 128 * mib);

struct KernelCheck {
  std::string kernel;
  double error = 0;  // against the ATen reference
  double tolerance = 0;
};

std::vector<KernelCheck> check_kernels(int gpu, int threads, DType type);

}  // namespace spillway
