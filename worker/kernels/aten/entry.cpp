#include "worker/kernels/aten/entry.h"

#include <ATen/Parallel.h>

#include "worker/kernels/aten/aten_kernels.h"

spillway::Kernels* spillway_aten_kernels(int threads) {
  at::set_num_threads(threads);
  return new spillway::AtenKernels(at::kCPU);
}
