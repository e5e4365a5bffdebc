#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "base/types.h"
#include "model/blocks.h"
#include "model/quantization.h"

// What the workers and the coordinator run.
namespace spillway {

// Where a rank keeps a weight. The rank's device computes with it in every case.
enum class Tier : std::uint8_t {
  absent,  // no block of this rank reads it
  gpu,
  cpu,
  disk,
};

// Blocks [first_block, end_block) on one rank, all in the encoder or all in the decoder.
struct Stage {
  Rank rank = 0;
  int first_block = 0;
  int end_block = 0;
};

// One copy of the model. A rank serves at most one pipeline, with any number of its stages.
struct Pipeline {
  std::vector<Stage> stages;  // in order; together they cover every block
  int steps_in_flight = 1;
  int step_tokens = 0;        // most source and decoder tokens in a step; a source is never split
  int usual_step_tokens = 0;  // the fastest size where steps overlap; the rest is for long sources
  int min_micro_batch =
      0;                // sequences that are worth a group beyond one for each rank; 0 if none are
  int logit_rows = 0;   // rows of logits held at once; more picks than this rerun the head
  int cache_slots = 0;  // tokens of keys and values, sources included
  int warm_slots = 0;   // of those, how many the workload fills; their memory is touched at loading
  int max_window_slots = std::numeric_limits<int>::max();

  // The tokens that sliding-window layers hold. With as many as the others, they use the same
  // slots.
  int window_slots() const { return std::min(cache_slots, max_window_slots); }
};

struct RankPlan {
  int gpu = -1;  // the CUDA device that computes, or -1 for the processor
  int threads = 1;
  std::vector<Tier> tiers;  // by WeightId; `small` weights are on the device's own tier
  // Weights off the device's own tier come through a ring of this many buffers of this size.
  Bytes page_bytes = 0;
  int ring_pages = 0;
  // Paged matrices that also have a resident 4-bit copy, which draft steps use in their place.
  std::vector<WeightId> self_draft_weights;

  Tier device_tier() const { return gpu >= 0 ? Tier::gpu : Tier::cpu; }
};

// This much of Plan::request_memory belongs to the fixed footprint, and the rest to the budget.
constexpr Bytes min_request_memory = 16 * mib;

struct Plan {
  DType type = DType::float32;  // of matrices, tables and the cache
  std::vector<Pipeline> pipelines;
  std::vector<RankPlan> ranks;  // a rank without stages sits the run out
  Quantization quantization = Quantization::none;
  bool speculate = true;  // whether the engine may guess tokens ahead

  // Set for each run, and known on rank 0 only:
  Bytes request_memory = min_request_memory;  // for requests and replies
  int balanced_rows = 1;  // at which a matmul takes as long as reading its weights from memory

  Precision precision() const { return {type, quantization}; }
};

}  // namespace spillway
