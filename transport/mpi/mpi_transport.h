#pragma once

#include <memory>

#include "transport/transport.h"

namespace spillway {

// Joins the ranks that the launcher started. Once in a process.
//
// A rank that is silent for SPILLWAY_RANK_TIMEOUT seconds (15) ends the run. Heartbeats come from
// a thread that touches no disk and computes nothing, so a slow rank is not a silent one.
// SIGTERM fails the run, so that rank 0 can tell its clients, and name a rank that has died.
std::unique_ptr<Transport> connect_over_mpi();

}  // namespace spillway
