#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "backends/kernels.h"
#include "backends/thread_pool.h"

namespace spillway {

// The kernels that this CPU can run, best first. The last is "portable", the ATen reference.
std::vector<std::string> runnable_cpu_kernels();

std::unique_ptr<Kernels> make_cpu_kernels(std::string_view name, ThreadPool& pool);

}  // namespace spillway
