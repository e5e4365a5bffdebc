#include "planner/footprint.h"

#include <algorithm>

namespace spillway {

Bytes resident_bytes(const Weight& weight, DType type) {
  if (weight.use != Weight::Use::matrix) return round_up(weight.bytes(type), 64);
  return round_up(weight.rows, tile_rows) * round_up(weight.columns, tile_columns) * size_of(type);
}

Bytes least_page_bytes(const Weight& weight, DType type) {
  const Bytes tile = std::min(weight.rows, tile_rows) * weight.columns * size_of(type);
  return round_up(tile, disk_alignment) + disk_alignment;
}

bool pages_in_place(const Weight& weight, DType type) {
  const auto& stored = weight.stored;
  return stored && stored->type == type && stored->column_stride == 1 &&
         stored->row_stride == weight.columns && stored->offset % size_of(type) == 0;
}

Bytes slot_bytes(const Attention& attention, DType type) {
  return Bytes{2} * attention.kv_heads * attention.head_size * size_of(type);
}

void Workspace::include(const Model& model, const Block& block) {
  const auto grow = [](std::int64_t& columns, std::int64_t least) {
    columns = std::max(columns, round_up(least, tile_columns));
  };
  const auto outputs = [&](const Linear& linear) { return model.weights[linear.weight].rows; };
  grow(stream, model.width);
  std::visit(Overloaded{
                 [&](const Embed& embed) {
                   grow(stream, model.weights[embed.tokens].columns);
                   grow(wide, stream);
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

Bytes Workspace::bytes(const Pipeline& pipeline, DType type) const {
  // Products take bfloat16 inputs in a bfloat16 run, and float32 otherwise.
  const Bytes operand = type == DType::bfloat16 ? 2 : 4;
  const Bytes token =
      (stream + wide) * 4 + (stream + inner) * operand + encoder_cache * size_of(type);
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
