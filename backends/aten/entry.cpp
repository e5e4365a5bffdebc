#include "backends/aten/entry.h"

#include <ATen/Parallel.h>

#include "backends/aten/aten_kernels.h"

spillway::Kernels* spillway_aten_kernels(int threads) {
  at::set_num_threads(threads);
  return new spillway::AtenKernels(at::kCPU);
}
