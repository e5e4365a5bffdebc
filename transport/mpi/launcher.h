#pragma once

#include <chrono>

namespace spillway {

// Across a cut link, Open MPI's mpirun and its daemons wait for each other until TCP gives up,
// a quarter of an hour later, and the allocation idles. This leaves behind a process that ends the
// one that started this rank, unless it has ended within `patience`. Other launchers are left
// alone, since they may be serving other jobs.
void see_launcher_out(std::chrono::milliseconds patience);

}  // namespace spillway
