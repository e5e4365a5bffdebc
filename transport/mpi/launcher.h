#pragma once

#include <chrono>
#include <stop_token>

namespace spillway {

// After a network partition, Open MPI's mpirun and its daemons hold the allocation until TCP times
// out, a quarter of an hour later. This forks a process that ends this rank's launcher unless it
// has exited within `patience`. Other launchers are left alone, since they may be serving other
// jobs.
void see_launcher_out(std::chrono::milliseconds patience);

// When a rank dies, mpirun sends the others SIGCONT at once, then SIGTERM and then SIGKILL, a
// second apart in Open MPI 4 and a quarter of one in 5. A rank that died of SIGTERM would bring
// SIGKILL forward for all, so from this call on, the first two only wake `await_launcher_signal`.
void catch_launcher_signals();
// False once asked to stop.
bool await_launcher_signal(const std::stop_token& stop);
bool was_told_to_end();  // by SIGTERM; a second one ends the process

}  // namespace spillway
