#pragma once

#include <c10/core/Device.h>

#include <functional>

// Every direct use of ATen's CUDA API. The tests replace it.
namespace spillway {

struct TorchDevice {
  c10::Device device;
  std::int64_t piece;  // elements in a temporary
};

// Prepares ATen to compute on this GPU, with float32 matmuls that do not use TF32.
TorchDevice prepare_torch_device(int gpu);

using GpuWork = std::function<void()>;
// Captures the kernels that some work launches as a CUDA graph, without running them, and returns a
// function that launches the graph. The work may neither copy from the host nor wait.
using Recorder = std::function<GpuWork(const GpuWork&)>;
Recorder graph_recorder(c10::Device device);

}  // namespace spillway
