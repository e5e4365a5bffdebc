#pragma once

#include <functional>

namespace spillway {

// Runs `work`, and tells whether other programs kept it from the CPU for long enough to spoil a
// timing. That covers the calling thread and those that `work` starts. `threads_per_core` of
// Spillway's own threads compete for each core meanwhile, and waiting for those does not count.
bool ran_on_busy_cpu(int threads_per_core, const std::function<void()>& work);

}  // namespace spillway
