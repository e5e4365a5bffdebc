#pragma once

#include <cstdint>
#include <initializer_list>

#include "base/types.h"

namespace spillway {

struct PreparedRequest;
struct Request;

// A request's peak memory on rank 0, from its preparation until its reply is written.
struct MemoryNeed {
  Bytes waiting = 0;    // before it starts
  Bytes per_round = 0;  // per token of one sample, or of all the beams of one beam search

  // With the shortest possible answers, the expected ones, and the longest allowed.
  Bytes min_bytes = 0;
  Bytes expected = 0;
  Bytes max_bytes = 0;
  Bytes fixed = 0;  // the part of those that does not grow with the answers

  void add_fixed(Bytes bytes) {
    for (Bytes* need : {&waiting, &min_bytes, &expected, &max_bytes, &fixed}) *need += bytes;
  }
};

MemoryNeed memory_need(const Request& request, const PreparedRequest& prepared, int vocabulary);

}  // namespace spillway
