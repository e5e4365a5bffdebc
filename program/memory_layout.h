#pragma once

#include <array>

#include <cstdint>

#include "model/model.h"
#include "program/ops.h"
#include "program/plan.h"

// The memory that a worker holds. The worker allocates by these same functions, so that planned
// bytes are held bytes.
namespace spillway {

// A device pads a matrix to whole tiles.
constexpr std::int64_t tile_rows = 64;
constexpr Bytes tile_row_bytes = 64;

// What each compute thread keeps for packing weights and keys.
constexpr Bytes thread_scratch_bytes = 2 * mib;

// Attention sums over blocks of this many keys, counted from a sequence's start.
constexpr int key_block = 256;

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

// Bytes for one token in the layers of each KvGroup that outlasts a step.
struct KvBytes {
  Bytes full = 0;
  Bytes windowed = 0;

  KvBytes& operator+=(const KvBytes& other);
  Bytes total(const Pipeline& pipeline) const {
    return full * pipeline.cache_slots + windowed * pipeline.window_slots();
  }
};

// The memory that some blocks need beside their weights.
class MemoryLayout {
 public:
  MemoryLayout() = default;
  MemoryLayout(const Resources& resources, DType type);
  // Of a whole model on one rank.
  MemoryLayout(const Model& model, DType type);

  // Makes room for later blocks too.
  void include(const MemoryLayout& later);

  std::int64_t columns(BufferId buffer) const { return columns_[static_cast<int>(buffer)]; }
  Bytes buffer_bytes(BufferId buffer, const Pipeline& pipeline, DType type) const;
  // Every buffer, and what quantised matmuls keep of their input.
  Bytes workspace_bytes(const Pipeline& pipeline, Precision precision) const;
  // Between stages, a GPU keeps the activations of each step in flight in this much.
  Bytes activation_bytes(const Pipeline& pipeline) const {
    return buffer_bytes(BufferId::residual, pipeline, DType::float32);
  }

  const KvBytes& kv() const { return kv_; }

 private:
  std::array<std::int64_t, buffer_count> columns_{};
  KvBytes kv_;
  int last_layer_ = -1;  // that has a KV cache
};

// What a buffer holds. `operand` is the type of a matmul's input.
DType type_of(BufferId buffer, DType run, DType operand);

// Host memory beside the workspace: each thread's scratch, rows being read or looked up, the
// rank's SequenceTable, and
// activations on their way between `pipeline_ranks` ranks.
Bytes host_overhead_bytes(const Model& model, const Pipeline& pipeline, int pipeline_ranks,
                          int threads);

}  // namespace spillway
