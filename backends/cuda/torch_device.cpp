#include "backends/cuda/torch_device.h"

#include <ATen/Context.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDAGuard.h>

#include <memory>
#include <mutex>

#include "backends/cuda/launch_stream.h"

namespace spillway {
namespace {

class GraphRecorder {
 public:
  explicit GraphRecorder(c10::Device device)
      : stream_(c10::cuda::getStreamFromPool(/*isHighPriority=*/false, device.index())) {}

  GpuWork operator()(const GpuWork& work) {
    // ATen's recordings share its random generator, and a draft model has a thread of its own.
    static std::mutex one_at_a_time;
    const std::scoped_lock lock(one_at_a_time);
    const c10::cuda::CUDAStreamGuard on_own_stream(stream_);
    const auto graph = std::make_shared<at::cuda::CUDAGraph>();
    // In any other mode, the pager's and NCCL's threads could spoil the recording.
    graph->capture_begin(first_ ? first_->pool() : c10::MempoolId_t{},
                         cudaStreamCaptureModeThreadLocal);
    work();
    graph->capture_end();
    if (!first_) first_ = graph;
    return [graph] { graph->replay(); };
  }

 private:
  c10::cuda::CUDAStream stream_;  // the default stream cannot record
  // Graphs run one at a time, so all keep their temporaries in this one's pool.
  std::shared_ptr<at::cuda::CUDAGraph> first_;
};

}  // namespace

TorchDevice prepare_torch_device(int gpu) {
  at::globalContext().lazyInitDevice(at::kCUDA);
  at::globalContext().setAllowTF32CuBLAS(false);
  // Temporaries of 64 MiB leave a matmul enough rows to be compute-bound.
  return {{at::kCUDA, static_cast<c10::DeviceIndex>(gpu)}, 1 << 24};
}

Recorder graph_recorder(c10::Device device) { return GraphRecorder(device); }

cudaStream_t launch_stream() { return c10::cuda::getCurrentCUDAStream(); }

}  // namespace spillway
