#pragma once

#include <cstdint>

#include "model/model.h"
#include "program/plan.h"

// The memory that a worker holds. The worker allocates by these same functions, so that planned
// bytes are held bytes.
namespace spillway {

// A device pads a matrix to whole tiles.
constexpr std::int64_t tile_rows = 64;
constexpr Bytes tile_row_bytes = 64;

// What each compute thread keeps for packing weights and keys.
constexpr Bytes thread_scratch_bytes = 2 * mib;

// Direct reads start and end on multiples of this.
constexpr Bytes disk_alignment = 4 * kib;

// A weight on its device's own tier.
Bytes resident_bytes(const Weight& weight, Precision precision);

// What RankPlan::self_draft_weights are held in, and so what to ask resident_bytes for them.
constexpr Precision self_draft_precision(Precision run) {
  Precision precision(run.type, Quantization::int4);
  precision.for_drafts = true;
  return precision;
}

// The smallest RankPlan::page_bytes that can carry this matrix, which is paged by whole tiles.
Bytes min_page_bytes(const Weight& weight, Precision precision);

// Whether the checkpoint's own bytes can be paged. If not, a copy goes to the offload folder.
bool pages_in_place(const Weight& weight, Precision precision);

// The keys and values of one token in one layer.
Bytes slot_bytes(const Attention& attention, DType type);

// Columns of the buffers that a step's tokens pass through; a rank has one set for all its blocks.
struct Workspace {
  std::int64_t stream = 0;         // the residual stream, the encoder's output and a block's input
  std::int64_t wide = 0;           // queries, keys and values side by side, or a feed-forward gate
  std::int64_t inner = 0;          // what attention or the activation hands to the last product
  std::int64_t encoder_cache = 0;  // keys and values of an encoder layer, which no step keeps
  std::int64_t logits = 0;

  // Grows to serve this block too.
  void include(const Model& model, const Block& block);
  // On the device, for `step_tokens` tokens and `logit_rows` rows.
  Bytes bytes(const Pipeline& pipeline, Precision precision) const;
};

// Host memory beside the workspace: each thread's scratch, rows being read or looked up, and
// activations on their way between `pipeline_ranks` ranks.
Bytes host_overhead_bytes(const Model& model, const Pipeline& pipeline, int pipeline_ranks,
                          int threads);

}  // namespace spillway
