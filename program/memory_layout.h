#pragma once

#include <array>

#include <cstdint>

#include "model/model.h"
#include "program/ops.h"
#include "program/plan.h"

// A worker's memory layout. The planner and the worker both use these functions, so a worker
// allocates exactly what was planned.
namespace spillway {

// A device pads a matrix to whole tiles.
constexpr std::int64_t tile_rows = 64;
constexpr Bytes tile_row_bytes = 64;

// Each compute thread's scratch for packing weights and keys.
constexpr Bytes thread_scratch_bytes = 2 * mib;

// Attention sums over blocks of this many keys, counted from a sequence's start.
constexpr int key_block = 256;

// O_DIRECT reads start and end on multiples of this.
constexpr Bytes disk_alignment = 4 * kib;

// The size of a weight that is resident on its device.
Bytes resident_bytes(const Weight& weight, Precision precision);

// The precision of RankPlan::self_draft_weights, for passing to `resident_bytes`.
constexpr Precision self_draft_precision(Precision run) {
  Precision precision(run.type, Quantization::int4);
  precision.for_drafts = true;
  return precision;
}

// The smallest RankPlan::page_bytes for this matrix, which is paged in whole tiles.
Bytes min_page_bytes(const Weight& weight, Precision precision);

// Whether it can be paged straight from the checkpoint. If not, the offload folder gets a copy.
bool pages_in_place(const Weight& weight, Precision precision);

// KV cache bytes per token, for each KvGroup that outlasts a step.
struct KvBytes {
  Bytes full = 0;
  Bytes windowed = 0;

  KvBytes& operator+=(const KvBytes& other);
  Bytes total(const Pipeline& pipeline) const {
    return full * pipeline.cache_slots + windowed * pipeline.window_slots();
  }
};

// The memory that a range of blocks needs apart from weights: the workspace and the KV cache.
class MemoryLayout {
 public:
  MemoryLayout() = default;
  MemoryLayout(const Resources& resources, DType type);
  // For a whole model on one rank.
  MemoryLayout(const Model& model, DType type);

  // Grows the layout to cover later blocks too.
  void include(const MemoryLayout& later);

  std::int64_t columns(BufferId buffer) const { return columns_[static_cast<int>(buffer)]; }
  Bytes buffer_bytes(BufferId buffer, const Pipeline& pipeline, DType type) const;
  // Every buffer, plus the quantised copy of a matmul's input.
  Bytes workspace_bytes(const Pipeline& pipeline, Precision precision) const;
  // The GPU buffer that holds one in-flight step's activations between stages.
  Bytes activation_bytes(const Pipeline& pipeline) const {
    return buffer_bytes(BufferId::residual, pipeline, DType::float32);
  }

  const KvBytes& kv() const { return kv_; }

 private:
  std::array<std::int64_t, buffer_count> columns_{};
  KvBytes kv_;
  int last_layer_ = -1;  // the last with a KV cache
};

// A buffer's element type. `operand` is the type of a matmul's input.
DType type_of(BufferId buffer, DType run, DType operand);

// Host memory apart from the workspace: thread scratch, rows being read or looked up, the
// SequenceTable, and activations in transit between `pipeline_ranks` ranks.
Bytes host_overhead_bytes(const Model& model, const Pipeline& pipeline, int pipeline_ranks,
                          int threads);

}  // namespace spillway
