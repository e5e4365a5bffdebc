#include "worker/kernels/cuda/torch_device.h"

#include <ATen/Context.h>

namespace spillway {

TorchDevice prepare_torch_device(int gpu) {
  at::globalContext().lazyInitDevice(at::kCUDA);
  at::globalContext().setAllowTF32CuBLAS(false);
  // Temporaries of 64 MiB leave a product enough rows to be bound by arithmetic.
  return {{at::kCUDA, static_cast<c10::DeviceIndex>(gpu)}, 1 << 24};
}

}  // namespace spillway
