#include "base/size.h"
#include "transport/nccl/cuda_handles.h"
#include "transport/nccl/nccl_network.h"
#include "worker/host_device.h"
#include "worker/kernels/cuda/entry.h"
#include "worker/kernels/cuda/fused_kernels.h"
#include "worker/kernels/cuda/torch_device.h"

namespace spillway {
namespace {

class CudaMark final : public Mark {
 public:
  explicit CudaMark(cudaStream_t stream) : event(record_event(stream)) {}
  void wait_on_host() override { check(cudaEventSynchronize(event.get()), "waiting for the GPU"); }

  CudaEvent event;
};

std::unique_ptr<Kernels> make_kernels(int gpu, bool fused) {
  int major = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu), "opening the GPU");
  const auto [device, piece] = prepare_torch_device(gpu);
  if (fused) return std::make_unique<FusedKernels>(device, piece, major >= 8);
  return std::make_unique<BatchedKernels>(device, piece, major >= 8);
}

// The compute queue is the default stream, which is where ATen works on every thread. The current
// device belongs to a thread, so each call sets it.
class CudaDevice final : public Device {
 public:
  CudaDevice(int gpu, bool fused)
      : gpu_(gpu),
        copy_stream_(make_stream(gpu)),
        kernels_(make_kernels(gpu, fused)),
        network_(nccl_network(gpu)) {}

  Kernels& kernels() override { return *kernels_; }
  DeviceNetwork* network() override { return network_.get(); }
  bool shares_host_memory() const override { return false; }

  Buffer allocate(Bytes bytes) override {
    if (bytes == 0) return nullptr;
    use_gpu(gpu_);
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes), "allocating " + format_size(bytes) + " on the GPU");
    return {static_cast<std::byte*>(memory), [](std::byte* start) { cudaFree(start); }};
  }

  // Ordinary pages, pinned afterwards: direct reads from disk work on those everywhere.
  Buffer allocate_host(Bytes bytes) override {
    if (bytes == 0) return nullptr;
    use_gpu(gpu_);
    const Buffer pages = allocate_pages(bytes);
    check(cudaHostRegister(pages.get(), bytes, cudaHostRegisterDefault),
          "pinning " + format_size(bytes) + " of host memory");
    return {pages.get(), [pages](std::byte* start) { cudaHostUnregister(start); }};
  }

  void upload(Queue queue, std::byte* to, const void* from, Bytes bytes) override {
    if (bytes == 0) return;
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream(queue)),
          "copying to the GPU");
  }

  void download(void* to, const std::byte* from, Bytes bytes) override {
    if (bytes == 0) return;
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream(Queue::compute)),
          "copying from the GPU");
  }

  Event record(Queue queue) override { return std::make_shared<CudaMark>(stream(queue)); }

  void wait(Queue queue, const Event& event) override {
    if (!event) return;
    check(cudaStreamWaitEvent(stream(queue), static_cast<CudaMark&>(*event).event.get(), 0),
          "ordering work on the GPU");
  }

 private:
  cudaStream_t stream(Queue queue) const {
    use_gpu(gpu_);
    return queue == Queue::copy ? copy_stream_.get() : nullptr;
  }

  int gpu_;
  CudaStream copy_stream_;
  std::unique_ptr<Kernels> kernels_;
  std::unique_ptr<DeviceNetwork> network_;
};

}  // namespace
}  // namespace spillway

spillway::Device* spillway_cuda_device(int gpu, bool fused) {
  return new spillway::CudaDevice(gpu, fused);
}
