#include <string_view>

#include "backends/cuda/aten_sampler.h"
#include "backends/cuda/entry.h"
#include "backends/cuda/graphed_kernels.h"
#include "backends/cuda/pinned.h"
#include "base/size.h"
#include "transport/nccl/cuda_handles.h"
#include "transport/nccl/nccl_network.h"

namespace spillway {
namespace {

class CudaMark final : public Mark {
 public:
  explicit CudaMark(cudaStream_t stream) : event(record_event(stream)) {}
  void wait_on_host() override { wait_for(event); }

  CudaEvent event;
};

std::unique_ptr<Kernels> make_kernels(std::string_view name, const TorchDevice& torch,
                                      const GpuTraits& gpu) {
  if (name == "graphs") return std::make_unique<GraphedKernels>(torch, gpu);
  if (name == "fused") return std::make_unique<FusedKernels>(torch, gpu);
  return std::make_unique<BatchedKernels>(torch.device, torch.piece, gpu.ampere);
}

// The compute queue is the default stream, which is where ATen works on every thread. The current
// device belongs to a thread, so each call sets it.
class CudaDevice final : public Device, private Sampler {
 public:
  CudaDevice(int gpu, const GpuTraits& traits, std::string_view kernels)
      : gpu_(gpu),
        copy_stream_(make_stream(gpu)),
        torch_(prepare_torch_device(gpu)),
        kernels_(make_kernels(kernels, torch_, traits)),
        graphs_(dynamic_cast<GraphedKernels*>(kernels_.get())),
        sampler_(torch_.device, torch_.piece),
        network_(nccl_network(gpu)) {}

  Kernels& kernels() override { return *kernels_; }
  Sampler* sampler() override { return this; }
  DeviceNetwork* network() override { return network_.get(); }
  bool shares_host_memory() const override { return false; }

  Buffer allocate(Bytes bytes) override {
    if (bytes == 0) return nullptr;
    use_gpu(gpu_);
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes), "allocating " + format_size(bytes) + " on the GPU");
    return {static_cast<std::byte*>(memory), [](std::byte* start) { cudaFree(start); }};
  }

  Buffer allocate_host(Bytes bytes) override {
    if (bytes == 0) return nullptr;
    use_gpu(gpu_);
    return allocate_pinned(bytes);
  }

  void upload(Queue queue, std::byte* to, const void* from, Bytes bytes) override {
    if (bytes == 0) return;
    cudaStream_t stream = enter(queue);
    if (queue == Queue::copy || is_pinned(from)) return copy_to_gpu(to, from, bytes, stream);
    staging_.upload(to, static_cast<const std::byte*>(from), bytes);
  }

  void download(void* to, const std::byte* from, Bytes bytes) override {
    if (bytes == 0) return;
    enter(Queue::compute);
    if (is_pinned(to)) return copy_from_gpu(to, from, bytes);
    staging_.download(static_cast<std::byte*>(to), from, bytes);
  }

  Event record(Queue queue) override { return std::make_shared<CudaMark>(enter(queue)); }

  void wait(Queue queue, const Event& event) override {
    if (!event) return;
    check(cudaStreamWaitEvent(enter(queue), static_cast<CudaMark&>(*event).event.get(), 0),
          "ordering work on the GPU");
  }

 private:
  void sample(SampleRequests samples, const Matrix& logits) override {
    enter(Queue::compute);
    sampler_.sample(samples, logits);
  }
  std::vector<SampleResult> take_results() override { return sampler_.take_results(); }

  // A queue's stream, after launching any work that was held back for it.
  cudaStream_t enter(Queue queue) {
    use_gpu(gpu_);
    if (queue == Queue::copy) return copy_stream_.get();
    if (graphs_) graphs_->release();
    return nullptr;
  }

  int gpu_;
  CudaStream copy_stream_;  // first, as making it sets the current GPU for the rest
  Staging staging_;
  TorchDevice torch_;
  std::unique_ptr<Kernels> kernels_;
  GraphedKernels* graphs_;  // the same object if it uses CUDA graphs; otherwise null
  AtenSampler sampler_;
  std::unique_ptr<DeviceNetwork> network_;
};

}  // namespace
}  // namespace spillway

spillway::Device* spillway_cuda_device(int gpu, const char* kernels) {
  return new spillway::CudaDevice(gpu, spillway::examine(gpu), kernels);
}
