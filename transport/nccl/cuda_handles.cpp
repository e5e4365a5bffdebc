#include "transport/nccl/cuda_handles.h"

#include <exception>

#include "base/error.h"

namespace spillway {

void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess || std::uncaught_exceptions() > 0) return;
  fail("{}: {}", doing, cudaGetErrorString(status));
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

}  // namespace spillway
