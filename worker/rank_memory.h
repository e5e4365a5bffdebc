#pragma once

#include <map>
#include <span>
#include <utility>
#include <vector>

#include "backends/device.h"
#include "backends/thread_pool.h"
#include "model/model.h"
#include "program/memory_layout.h"
#include "program/plan.h"

namespace spillway {

// What a rank's blocks need beside their weights, allocated once: caches and the workspace.
struct RankMemory {
  RankMemory(const Model& model, DType type, const Pipeline& pipeline, Rank rank, Device& device,
             ThreadPool& pool);

  KvCache cache_of(const Block& block, const Attention& attention) const;
  // Without data if the block has no relative bias.
  Matrix distance_bias_of(const Attention& attention) const;

  Workspace columns;
  Buffer stream;   // float32
  Buffer operand;  // a block's input
  Buffer wide;     // float32
  Buffer inner;
  Buffer logits;  // float32

 private:
  using BiasKey = std::pair<WeightId, Attention::Kind>;

  void add_attention(const Model& model, const Block& block, const Attention& attention,
                     Device& device);
  Buffer allocate(Device& device, Bytes bytes, Bytes warm_bytes);

  std::vector<std::span<std::byte>> to_warm_;
  int warm_slots_;
  DType type_;
  int cache_slots_;
  int step_tokens_;
  Buffer encoder_cache_;
  std::map<int, Buffer> caches_;  // by layer
  std::map<BiasKey, std::pair<Buffer, Matrix>> distance_biases_;
};

}  // namespace spillway
