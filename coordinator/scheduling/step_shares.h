#pragma once

#include <span>
#include <vector>

// How a server shares a step among requests, so that a long prefill does not stall the others.
namespace spillway {

// The running work of one request, or of all batch rows together.
struct Demand {
  int tokens = 0;     // that could go into this step
  int sequences = 0;  // ready or in flight
  int generated = 0;  // by its longest sequence
  bool is_batch = false;
};

// Each demand's token budget in a step of at most `step_tokens`. `demands` are in queue order.
// `balanced_rows` is Plan::balanced_rows.
std::vector<int> share_step(std::span<const Demand> demands, int balanced_rows, int step_tokens);

}  // namespace spillway
