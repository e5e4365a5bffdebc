#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "base/types.h"
#include "model/blocks.h"
#include "model/quantization.h"

// The planner's output: which rank runs each block, where each weight lives, and buffer sizes.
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

// One data-parallel replica of the model. A rank belongs to at most one pipeline, and may run
// several of its stages (virtual stages).
struct Pipeline {
  std::vector<Stage> stages;  // in order; together they cover every block
  int steps_in_flight = 1;
  int step_tokens = 0;        // max source plus decoder tokens per step; a source is never split
  int usual_step_tokens = 0;  // the fastest size when steps overlap; long sources may exceed it
  // Smallest extra micro-batch that pays for itself, in sequences; 0 turns them off.
  int min_micro_batch = 0;
  int logit_rows = 0;   // rows of logits held at once; more samples than this rerun the LM head
  int cache_slots = 0;  // KV cache capacity in tokens, sources included
  int warm_slots = 0;   // the slots that the workload will fill, which are touched at load time
  int max_window_slots = std::numeric_limits<int>::max();

  // KV cache slots of sliding-window layers. If equal to `cache_slots`, all layers share slot ids.
  int window_slots() const { return std::min(cache_slots, max_window_slots); }
};

struct RankPlan {
  int gpu = -1;  // the CUDA device that computes, or -1 for the CPU
  int threads = 1;
  std::vector<Tier> tiers;  // by WeightId; `small` weights are on the device's own tier
  // Paged weights stream through a ring of `ring_pages` buffers of `page_bytes` each.
  Bytes page_bytes = 0;
  int ring_pages = 0;
  // Paged matrices with a resident 4-bit copy, for self-speculative decoding.
  std::vector<WeightId> self_draft_weights;

  Tier device_tier() const { return gpu >= 0 ? Tier::gpu : Tier::cpu; }
};

// This much of Plan::request_memory counts as fixed overhead; the rest comes out of the budget.
constexpr Bytes min_request_memory = 16 * mib;

struct Plan {
  DType type = DType::float32;  // of matrices, embeddings and the KV cache
  std::vector<Pipeline> pipelines;
  std::vector<RankPlan> ranks;  // a rank without stages stays idle
  Quantization quantization = Quantization::none;
  bool speculate = true;  // whether speculative decoding is allowed

  // Set for each run, and known on rank 0 only:
  Bytes request_memory = min_request_memory;  // for requests and replies
  int balanced_rows = 1;  // rows at which a matmul goes from memory-bound to compute-bound

  Precision precision() const { return {type, quantization}; }
};

}  // namespace spillway
