#pragma once

#include <limits>

#include "base/types.h"

namespace spillway {

struct Plan;
struct PreparedRequest;

// Parsing and tokenizing a text take at most this many times its size.
constexpr Bytes intake_bytes_per_byte = 32;

// How Plan::request_memory is shared out.
struct RequestMemory {
  Bytes total;

  Bytes intake() const { return total / 2; }       // texts being read, parsed and tokenized
  Bytes waiting() const { return total / 8; }      // requests that have yet to be given memory
  Bytes running() const { return total / 8 * 3; }  // the engine's MemorySemaphore
  // Compiled constraints. They borrow from the intake, which only texts of the largest size fill.
  Bytes grammars() const { return intake() / 2; }

  Bytes max_text() const { return intake() / intake_bytes_per_byte; }
  // Refuses a line that is longer than that.
  void check_text(Bytes size) const;

  // The smallest `total` that admits a text, or a claim, of this size.
  static Bytes total_for_text(Bytes text) { return 2 * intake_bytes_per_byte * text; }
  static Bytes total_for_claim(Bytes claim) { return divide_up(claim, 21) * 64; }
};

// The largest request that a plan can hold. Limits refuse a request, but never change its answer.
struct RequestLimits {
  int step_tokens = std::numeric_limits<int>::max();
  int cache_slots = std::numeric_limits<int>::max();
  RequestMemory memory{std::numeric_limits<Bytes>::max()};

  // Refuses a request that is sure not to fit.
  void check(const PreparedRequest& request) const;
  // Refuses one whose answer would not fit if it reached its explicit `max_tokens`.
  void check_max_tokens(const PreparedRequest& request) const;
  // Refuses the requests of one call or row if their total, `bytes`, does not fit.
  void check_memory(Bytes bytes) const;
};

// The tightest limits of all pipelines, since any request may go to any of them.
RequestLimits request_limits(const Plan& plan);

}  // namespace spillway
