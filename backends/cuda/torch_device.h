#pragma once

#include <c10/core/Device.h>

#include <functional>

// All that is asked of ATen's CUDA side by name. The tests replace it.
namespace spillway {

struct TorchDevice {
  c10::Device device;
  std::int64_t piece;  // numbers in a temporary
};

// Makes ATen ready to compute on this GPU, with float32 products that are float32 throughout.
TorchDevice prepare_torch_device(int gpu);

using QueuedStep = std::function<void()>;
// Turns the kernels that some work launches into a CUDA graph, without running them, and returns
// what queues that graph. The work may neither copy from the host nor wait.
using Recorder = std::function<QueuedStep(const QueuedStep&)>;
Recorder graph_recorder(c10::Device device);

}  // namespace spillway
