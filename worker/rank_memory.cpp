#include "worker/rank_memory.h"

#include <algorithm>

#include "base/error.h"
#include "worker/positions.h"

namespace spillway {

RankMemory::RankMemory(const Model& model, DType type, const Pipeline& pipeline,
                       const std::vector<Resources>& blocks, Device& device, ThreadPool& pool)
    : pipeline_(pipeline), type_(type) {
  for (const Resources& block : blocks) {
    layout_.include({block, type});
    for (const AttentionOp& op : block.attention) add_attention(model, op, device);
  }
  Pipeline warm = pipeline;
  warm.step_tokens = std::min({pipeline.step_tokens, pipeline.warm_slots, pipeline.cache_slots});
  if (warm.step_tokens == 0) warm.logit_rows = 0;
  for (int index = 0; index < buffer_count; ++index) {
    const auto id = static_cast<BufferId>(index);
    buffers_[index] = allocate(device, layout_.buffer_bytes(id, pipeline, type),
                               layout_.buffer_bytes(id, warm, type));
  }

  // Takes the page faults now, on all threads at once. During a step, each would stall the others.
  pool.run(std::ssize(to_warm_), [&](std::int64_t index, int /*thread*/) {
    std::ranges::fill(to_warm_[index], std::byte{});
  });
}

Buffer RankMemory::allocate(Device& device, Bytes bytes, Bytes warm_bytes) {
  Buffer buffer = device.allocate(bytes);
  if (device.shares_host_memory()) to_warm_.emplace_back(buffer.get(), warm_bytes);
  return buffer;
}

int RankMemory::slots(KvGroup group) const {
  if (group == KvGroup::encoder) return pipeline_.step_tokens;
  return group == KvGroup::full ? pipeline_.cache_slots : pipeline_.window_slots();
}

void RankMemory::add_attention(const Model& model, const AttentionOp& op, Device& device) {
  const Attention& attention = *op.attention;
  if (attention.head_size > largest_head_size ||
      attention.heads > max_heads_per_key * attention.kv_heads) {
    refuse(
        "layer {} is past the limits of attention: heads of size {}, and {} heads to one key head",
        op.kv.layer, largest_head_size, max_heads_per_key);
  }
  if (op.kv.group != KvGroup::encoder && !kv_caches_.contains(op.kv.layer)) {
    const Bytes slot = op.kv.columns() * size_of(type_);
    const int count = slots(op.kv.group);
    kv_caches_[op.kv.layer] =
        allocate(device, count * slot, std::min(count, pipeline_.warm_slots) * slot);
  }
  if (attention.relative_bias && !distance_bias(attention).data) {
    const std::vector<float> values = bias_by_distance(model, attention);
    auto& [buffer, bias] = distance_biases_[{attention.relative_bias->table, attention.kind}];
    buffer = device.allocate(std::ssize(values) * size_of(DType::float32));
    bias = {buffer.get(), DType::float32, attention.heads, std::ssize(values) / attention.heads};
    device.upload(Device::Queue::copy, bias.data, values.data(), bias.bytes());
    device.finish(Device::Queue::copy);
  }
}

KvCache RankMemory::kv_cache(const KvLayer& kv) const {
  std::byte* const data =
      kv.group == KvGroup::encoder ? buffer(BufferId::encoder_kv) : kv_caches_.at(kv.layer).get();
  return {data, type_, slots(kv.group), kv.heads, kv.head_size};
}

Matrix RankMemory::distance_bias(const Attention& attention) const {
  if (!attention.relative_bias) return {};
  const auto found = distance_biases_.find({attention.relative_bias->table, attention.kind});
  return found == distance_biases_.end() ? Matrix{} : found->second.second;
}

}  // namespace spillway
