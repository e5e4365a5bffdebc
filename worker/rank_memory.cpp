#include "worker/rank_memory.h"

#include <algorithm>

#include "base/error.h"
#include "worker/positions.h"

namespace spillway {

RankMemory::RankMemory(const Model& model, DType type, const Pipeline& pipeline, Rank rank,
                       Device& device, ThreadPool& pool)
    : warm_slots_(std::min(pipeline.warm_slots, pipeline.cache_slots)),
      type_(type),
      cache_slots_(pipeline.cache_slots),
      step_tokens_(pipeline.step_tokens) {
  for (const Stage& stage : pipeline.stages) {
    for (int index = stage.first_block; stage.rank == rank && index < stage.end_block; ++index) {
      const Block& block = model.blocks[index];
      columns.include(model, block);
      if (const auto* attention = std::get_if<Attention>(&block.operation)) {
        add_attention(model, block, *attention, device);
      }
    }
  }
  const auto per_token = [&](std::int64_t count, DType number) {
    const Bytes token = count * size_of(number);
    return allocate(device, step_tokens_ * token, std::min(step_tokens_, warm_slots_) * token);
  };
  stream = per_token(columns.stream, DType::float32);
  operand = per_token(columns.stream, device.kernels().operand_type(type));
  wide = per_token(columns.wide, DType::float32);
  inner = per_token(columns.inner, device.kernels().operand_type(type));
  encoder_cache_ = per_token(columns.encoder_cache, type);
  const Bytes logit_bytes = pipeline.logit_rows * columns.logits * size_of(DType::float32);
  logits = allocate(device, logit_bytes, warm_slots_ > 0 ? logit_bytes : 0);

  // Page faults are taken here by all threads at once. In a step each would hold up the others.
  pool.run(std::ssize(to_warm_), [&](std::int64_t index, int /*thread*/) {
    std::ranges::fill(to_warm_[index], std::byte{});
  });
}

Buffer RankMemory::allocate(Device& device, Bytes bytes, Bytes warm_bytes) {
  Buffer buffer = device.allocate(bytes);
  if (device.shares_host_memory()) to_warm_.emplace_back(buffer.get(), warm_bytes);
  return buffer;
}

void RankMemory::add_attention(const Model& model, const Block& block, const Attention& attention,
                               Device& device) {
  if (attention.head_size > largest_head_size ||
      attention.heads > max_heads_per_key * attention.kv_heads) {
    refuse("{} is past the limits of attention: heads of size {}, and {} heads to one key head",
           block.name, largest_head_size, max_heads_per_key);
  }
  if (attention.kind != Attention::Kind::bidirectional && !caches_.contains(block.layer)) {
    const Bytes slot = slot_bytes(attention, type_);
    caches_[block.layer] = allocate(device, cache_slots_ * slot, warm_slots_ * slot);
  }
  if (attention.relative_bias && !distance_bias_of(attention).data) {
    const std::vector<float> values = bias_by_distance(model, attention);
    auto& [buffer, bias] = distance_biases_[{attention.relative_bias->table, attention.kind}];
    buffer = device.allocate(std::ssize(values) * size_of(DType::float32));
    bias = {buffer.get(), DType::float32, attention.heads, std::ssize(values) / attention.heads};
    device.upload(Device::Queue::copy, bias.data, values.data(), bias.bytes());
    device.finish(Device::Queue::copy);
  }
}

KvCache RankMemory::cache_of(const Block& block, const Attention& attention) const {
  if (attention.kind == Attention::Kind::bidirectional) {
    return {encoder_cache_.get(), type_, step_tokens_, attention.kv_heads, attention.head_size};
  }
  return {caches_.at(block.layer).get(), type_, cache_slots_, attention.kv_heads,
          attention.head_size};
}

Matrix RankMemory::distance_bias_of(const Attention& attention) const {
  if (!attention.relative_bias) return {};
  const auto found = distance_biases_.find({attention.relative_bias->table, attention.kind});
  return found == distance_biases_.end() ? Matrix{} : found->second.second;
}

}  // namespace spillway
