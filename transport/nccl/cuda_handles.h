#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>

// CUDA's streams, events, copies and errors, for the device and for the links between devices.
namespace spillway {

// Throws "`doing`: CUDA's reason". After a fault every call fails, destructors' calls too, so this
// stays quiet while an exception is already on its way.
void check(cudaError_t status, std::string_view doing);

// For the calling thread.
void use_gpu(int gpu);

using CudaStream = std::unique_ptr<CUstream_st, cudaError_t (*)(cudaStream_t)>;
using CudaEvent = std::unique_ptr<CUevent_st, cudaError_t (*)(cudaEvent_t)>;

// One that runs beside the default stream.
CudaStream make_stream(int gpu);
CudaEvent record_event(cudaStream_t stream);
void wait_for(const CudaEvent& event);

// Both only queue the copy if the host's side is pinned.
void copy_to_gpu(void* to, const void* from, std::size_t bytes, cudaStream_t stream);
void copy_from_gpu(void* to, const void* from, std::size_t bytes);  // on the default stream

}  // namespace spillway
