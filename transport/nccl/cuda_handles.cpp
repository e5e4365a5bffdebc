#include "transport/nccl/cuda_handles.h"

#include <exception>

#include "base/error.h"

namespace spillway {

void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next kernel's launch would be blamed for it too
  if (std::uncaught_exceptions() == 0) fail("{}: {}", doing, cudaGetErrorString(status));
}

void use_gpu(int gpu) { check(cudaSetDevice(gpu), "opening the GPU"); }

CudaStream make_stream(int gpu) {
  use_gpu(gpu);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
  return {stream, cudaStreamDestroy};
}

CudaEvent record_event(cudaStream_t stream) {
  cudaEvent_t made = nullptr;
  check(cudaEventCreateWithFlags(&made, cudaEventDisableTiming), "making an event");
  CudaEvent event(made, cudaEventDestroy);
  check(cudaEventRecord(made, stream), "recording an event");
  return event;
}

void wait_for(const CudaEvent& event) {
  check(cudaEventSynchronize(event.get()), "waiting for the GPU");
}

void copy_to_gpu(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream), "copying to the GPU");
}

void copy_from_gpu(void* to, const void* from, std::size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, nullptr), "copying from the GPU");
}

}  // namespace spillway
