#pragma once

#include <optional>
#include <vector>

#include "runtime/probe/gpus.h"
#include "transport/transport.h"

namespace spillway {

// None if this Spillway was built without CUDA.
std::vector<Gpu> usable_gpus();

// This rank's GPU, with its free memory. Every rank calls this.
std::optional<Gpu> claim_gpu(Transport& transport);

}  // namespace spillway
