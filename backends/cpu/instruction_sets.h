#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "backends/kernels.h"
#include "backends/thread_pool.h"

namespace spillway {

// One build of the sources in tuned/.
struct InstructionSet {
  std::string_view name;
  std::unique_ptr<Kernels> (*make_kernels)(ThreadPool& pool);
};

// Those that this CPU supports, best first.
std::vector<InstructionSet> runnable_instruction_sets();

}  // namespace spillway
