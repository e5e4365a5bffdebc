#pragma once

#include <cuda_runtime_api.h>

namespace spillway {

// Where ATen queues this thread's work: the default stream, unless a graph is being recorded.
cudaStream_t launch_stream();

}  // namespace spillway
