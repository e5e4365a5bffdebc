#pragma once

#include <optional>
#include <vector>

#include "cli/options.h"
#include "runtime/probe/gpus.h"
#include "transport/transport.h"

namespace spillway {

// Before any thread starts.
void set_cuda_defaults();

// The command line or, after `restart_for_gpus`, that of the original process.
std::vector<const char*> command_line(int count, const char* const* words);

// If no launcher started this process and the command could use several GPUs, replaces the process
// with mpirun and a rank for each.
void restart_for_gpus(const Command& command, const std::vector<const char*>& words);

}  // namespace spillway
