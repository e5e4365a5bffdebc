#pragma once

#include <c10/core/Device.h>

namespace spillway {

struct TorchDevice {
  c10::Device device;
  std::int64_t piece;  // numbers in a temporary
};

// Makes ATen ready to compute on this GPU, with float32 products that are float32 throughout.
TorchDevice prepare_torch_device(int gpu);

}  // namespace spillway
