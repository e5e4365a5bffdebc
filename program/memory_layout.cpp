#include "program/memory_layout.h"

#include <algorithm>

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

Bytes slot_bytes(const Attention& attention, DType type) {
  return Bytes{2} * attention.kv_heads * attention.head_size * size_of(type);
}

void Workspace::include(const Model& model, const Block& block) {
  const auto grow = [](std::int64_t& columns, std::int64_t minimum) {
    columns = std::max(columns, minimum);
  };
  const auto outputs = [&](const Linear& linear) { return model.weights[linear.weight].rows; };
  grow(stream, model.width);
  std::visit(Overloaded{
                 [&](const Embed& embed) {
                   grow(stream, model.weights[embed.tokens].columns);
                   grow(wide, stream + 64);  // looked-up rows, which as int8 fill whole blocks
                 },
                 [&](const Attention& attention) {
                   grow(wide, (attention.heads + 2 * attention.kv_heads) * attention.head_size);
                   grow(inner, attention.heads * attention.head_size);
                   if (attention.kind == Attention::Kind::bidirectional) {
                     grow(encoder_cache, 2 * attention.kv_heads * attention.head_size);
                   }
                 },
                 [&](const FeedForward& feed_forward) {
                   if (feed_forward.gate) grow(wide, outputs(*feed_forward.gate));
                   grow(inner, outputs(feed_forward.up));
                 },
                 [](const Normalize&) {},
                 [&](const Project& project) { grow(stream, outputs(project.linear)); },
                 [&](const Head& head) {
                   grow(stream, model.weights[head.linear.weight].columns);
                   grow(logits, outputs(head.linear));
                 },
             },
             block.operation);
}

Bytes Workspace::bytes(const Pipeline& pipeline, Precision precision) const {
  // Products take bfloat16 inputs in a bfloat16 run, and float32 otherwise.
  const Bytes operand = precision.type == DType::bfloat16 ? 2 : 4;
  Bytes token =
      (stream + wide) * 4 + (stream + inner) * operand + encoder_cache * size_of(precision.type);
  // A quantised product keeps its input as bytes too, with 8 more for each group of 32.
  if (precision.quantized()) token += round_up(std::max(stream, inner), 128) * 5 / 4;
  return token * pipeline.step_tokens + logits * 4 * pipeline.logit_rows;
}

Bytes host_overhead_bytes(const Model& model, const Pipeline& pipeline, int pipeline_ranks,
                          int threads) {
  const Bytes stream = Bytes{4} * model.width * pipeline.step_tokens;
  // A message exists twice while it is packed or unpacked.
  const int streams = pipeline_ranks > 1 ? pipeline.steps_in_flight + 2 : 2;
  return streams * stream + threads * thread_scratch_bytes;
}

}  // namespace spillway
