#pragma once

#include <cstdint>

#include "base/types.h"

namespace spillway {

struct PreparedRequest;
struct Request;

// The most memory that a request takes on rank 0, from its preparation until its reply is written.
struct MemoryNeed {
  Bytes waiting = 0;    // before it starts
  Bytes per_round = 0;  // for each token of one sample, or of all the beams of one search

  // With its answers at the shortest that they can be, as they are expected, and at their limits.
  Bytes minimum = 0;
  Bytes expected = 0;
  Bytes maximum = 0;
  Bytes fixed = 0;  // the part of those that does not grow with the answers
};

MemoryNeed memory_need(const Request& request, const PreparedRequest& prepared);

}  // namespace spillway
