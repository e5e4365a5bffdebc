#include "program/memory_layout.h"

#include <algorithm>

#include "program/lowering.h"
#include "program/sequence_table.h"

namespace spillway {

Bytes resident_bytes(const Weight& weight, Precision precision) {
  if (weight.use != Weight::Use::matrix) return round_up(weight.bytes(precision), tile_row_bytes);
  return round_up(weight.rows, tile_rows) *
         round_up(weight.held(precision).row_bytes(weight.columns), tile_row_bytes);
}

Bytes min_page_bytes(const Weight& weight, Precision precision) {
  const Bytes tile = weight.bytes(precision) / weight.rows * std::min(weight.rows, tile_rows);
  return round_up(tile, disk_alignment) + disk_alignment;
}

bool pages_in_place(const Weight& weight, Precision precision) {
  const auto& stored = weight.stored;
  return stored && !weight.held(precision).quantized() && stored->type == precision.type &&
         stored->column_stride == 1 && stored->row_stride == weight.columns &&
         stored->offset % size_of(stored->type) == 0;
}

KvBytes& KvBytes::operator+=(const KvBytes& other) {
  full += other.full;
  windowed += other.windowed;
  return *this;
}

DType type_of(BufferId buffer, DType run, DType operand) {
  using enum BufferId;
  if (buffer == encoder_kv) return run;
  return buffer == input || buffer == inner || buffer == routed ? operand : DType::float32;
}

MemoryLayout::MemoryLayout(const Resources& resources, DType type) {
  const auto grow = [&](BufferId buffer, std::int64_t columns) {
    auto& held = columns_[static_cast<int>(buffer)];
    held = std::max(held, columns);
  };
  for (const Tensor& tensor : resources.tensors) grow(tensor.buffer, tensor.stride);
  // A decoder stage passes the encoder's output through both buffers.
  grow(BufferId::input, columns(BufferId::residual));
  for (const AttentionOp& op : resources.attention) {
    if (op.kv.group == KvGroup::encoder) continue;
    (op.kv.group == KvGroup::full ? kv_.full : kv_.windowed) = op.kv.columns() * size_of(type);
    last_layer_ = op.kv.layer;
  }
}

MemoryLayout::MemoryLayout(const Model& model, DType type) {
  for (const Block& block : model.blocks) include({resources_of(lower(model, block)), type});
}

void MemoryLayout::include(const MemoryLayout& later) {
  for (int buffer = 0; buffer < buffer_count; ++buffer) {
    columns_[buffer] = std::max(columns_[buffer], later.columns_[buffer]);
  }
  if (later.last_layer_ < 0 || later.last_layer_ == last_layer_) return;
  kv_ += later.kv_;
  last_layer_ = later.last_layer_;
}

Bytes MemoryLayout::buffer_bytes(BufferId buffer, const Pipeline& pipeline, DType type) const {
  const DType operand = type == DType::bfloat16 ? type : DType::float32;
  const int rows = buffer == BufferId::logits ? pipeline.logit_rows : pipeline.step_tokens;
  return rows * columns(buffer) * size_of(type_of(buffer, type, operand));
}

Bytes MemoryLayout::workspace_bytes(const Pipeline& pipeline, Precision precision) const {
  Bytes bytes = 0;
  for (int buffer = 0; buffer < buffer_count; ++buffer) {
    bytes += buffer_bytes(static_cast<BufferId>(buffer), pipeline, precision.type);
  }
  if (!precision.quantized()) return bytes;
  // One byte per element, plus 8 per group of 32.
  const std::int64_t inputs = std::max(columns(BufferId::input), columns(BufferId::inner));
  return bytes + round_up(inputs, 128) * 5 / 4 * pipeline.step_tokens;
}

Bytes host_overhead_bytes(const Model& model, const Pipeline& pipeline, int pipeline_ranks,
                          int threads) {
  const Bytes stream = Bytes{4} * model.width * pipeline.step_tokens;
  // A message exists twice while it is packed or unpacked.
  const int streams = pipeline_ranks > 1 ? pipeline.steps_in_flight + 2 : 2;
  return streams * stream + threads * thread_scratch_bytes +
         sequence_table_bytes_per_slot * pipeline.cache_slots;
}

}  // namespace spillway
