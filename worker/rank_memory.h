#pragma once

#include <array>
#include <map>
#include <vector>

#include "backends/device.h"
#include "backends/thread_pool.h"
#include "program/memory_layout.h"

namespace spillway {

// A rank's MemoryLayout, allocated once: the workspace and the KV cache of each layer.
class RankMemory {
 public:
  // `blocks` has the resources of every block that the rank runs, in order.
  RankMemory(const Model& model, DType type, const Pipeline& pipeline,
             const std::vector<Resources>& blocks, Device& device, ThreadPool& pool);

  const MemoryLayout& layout() const { return layout_; }
  std::byte* buffer(BufferId id) const { return buffers_[static_cast<int>(id)].get(); }
  KvCache kv_cache(const KvLayer& kv) const;
  // Has no data if the attention has no relative bias.
  Matrix distance_bias(const Attention& attention) const;

 private:
  using BiasKey = std::pair<WeightId, Attention::Kind>;

  int slots(KvGroup group) const;
  void add_attention(const Model& model, const AttentionOp& op, Device& device);
  Buffer allocate(Device& device, Bytes bytes, Bytes warm_bytes);

  const Pipeline& pipeline_;
  DType type_;
  MemoryLayout layout_;
  std::vector<std::span<std::byte>> to_warm_;
  std::array<Buffer, buffer_count> buffers_;
  std::map<int, Buffer> kv_caches_;  // by layer
  std::map<BiasKey, std::pair<Buffer, Matrix>> distance_biases_;
};

}  // namespace spillway
