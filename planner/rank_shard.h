#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <vector>

#include "model/model.h"
#include "planner/cluster.h"
#include "program/memory_layout.h"
#include "program/plan.h"

// A rank's share of a pipeline, summed up so that memory and time are quick to work out.
namespace spillway {

enum Section { encoder_section, decoder_section };

// Bytes of matrices, by the rows that they multiply.
struct MatmulBytes {
  double encoder = 0;  // source tokens
  double cross = 0;    // also source tokens, but in the decoder's stages
  double decoder = 0;
  double head = 0;
  double experts = 0;  // a share of the decoder's tokens

  MatmulBytes& operator+=(const MatmulBytes& other);
  double total() const { return encoder + cross + per_token(); }
  double per_token() const { return decoder + head + experts; }
  double dot(const MatmulBytes& costs) const {
    return encoder * costs.encoder + cross * costs.cross + decoder * costs.decoder +
           head * costs.head + experts * costs.experts;
  }
};

// Large weights that go to one tier together.
struct WeightGroup {
  std::vector<WeightId> weights;
  int block = 0;  // one that reads it; all that do are on one rank
  MatmulBytes work;
  Bytes resident = 0;          // on the device's own tier, with padding
  Bytes bytes = 0;             // on any other tier
  Bytes self_draft_bytes = 0;  // for 4-bit copies of the matrices that every token needs
  std::optional<Tier> tier;    // if a device map demands one

  void include(const WeightGroup& other);
  bool has_matrix() const { return work.total() > 0; }
  Section section() const { return work.per_token() > 0 ? decoder_section : encoder_section; }
};

// The attention of some layers.
struct AttentionSize {
  double columns = 0;      // of queries
  double cache_bytes = 0;  // of one token's keys and values
};
enum AttentionKind { full_attention, windowed_attention, encoder_attention, cross_attention };

// The sizes that follow from a block's ops.
struct SizedBlock {
  std::vector<WeightId> weights;
  std::vector<WeightId> small_weights;  // of those, the ones that always stay on the device
  MatmulBytes work;  // a tied matrix counts for only one of its blocks, which share a rank
  int matrices = 0;
  MemoryLayout memory;
  Bytes min_page = 0;
  double written_columns = 0;              // by its matmuls, for one token
  std::array<AttentionSize, 4> attention;  // by AttentionKind
};

// A model in the precision of the run, with the sizes of each block and weight.
struct SizedModel {
  SizedModel(const Model& model, Precision precision);

  const Model& model;
  Precision precision;
  std::vector<SizedBlock> blocks;
  double expert_share = 0;  // of the tokens that choose each expert
  Precision head_precision;
  std::vector<WeightGroup> singles;  // each weight alone, by WeightId

  bool is_small(WeightId id) const { return model.weights[id].use == Weight::Use::small; }
  Section section_of(int block) const {
    return block < model.encoder_blocks ? encoder_section : decoder_section;
  }
};

// The sum of a rank's blocks, before their weights have tiers.
struct RankShard {
  Rank rank = 0;
  RankDevice device;  // with any cores that idle ranks leave it

  Bytes small = 0;  // norms and biases
  MemoryLayout memory;
  Bytes min_page = 0;
  int matrices = 0;

  struct Part {
    int stages = 0;
    int blocks = 0;
    double columns = 0;       // that its matmuls write for one token
    double link_latency = 0;  // of sending its stages' outputs on
    double link_per_byte = 0;
  };
  std::array<Part, 2> parts;  // by Section
  MatmulBytes work;
  std::array<AttentionSize, 4> attention;  // by AttentionKind
};

// The stages of one pipeline, and a shard for each rank that has any.
struct Layout {
  std::vector<Stage> stages;
  std::vector<RankShard> shards;
  std::vector<int> shard_of_block;
};

Layout lay_out(const SizedModel& sized, const Cluster& cluster,
               std::span<const Rank> rank_of_block);

// With one step in flight only one rank computes at a time, so each may use all of its host's
// cores. Empty if that changes no rank.
std::optional<Layout> taking_turns(const Layout& layout, const Cluster& cluster,
                                   const Pipeline& pipeline);

// Bytes on each tier.
struct Memory {
  Bytes gpu = 0;
  Bytes cpu = 0;
  Bytes disk = 0;

  Bytes& operator[](Tier tier) { return tier == Tier::gpu ? gpu : tier == Tier::cpu ? cpu : disk; }
  Bytes operator[](Tier tier) const { return Memory(*this)[tier]; }
};

// Where a rank keeps its large weights.
struct WeightPlacement {
  Memory weights;
  MatmulBytes streamed;                  // off the device's own tier
  MatmulBytes paged;                     // of that, from disk
  std::array<int, 2> resident_groups{};  // that have matrices, by Section
  std::array<int, 2> streamed_groups{};
  Bytes largest_streamed = 0;
  Bytes self_draft_weights = 0;  // 4-bit copies on the device, if the pipeline self-drafts
  Bytes page_bytes = 0;
  int ring_pages = 0;

  void add(const WeightGroup& group, Tier tier, const RankDevice& device, bool self_draft = false);
  Bytes ring() const { return page_bytes * ring_pages; }
};

// A rank's memory by purpose.
struct MemoryUse {
  Memory weights;
  Memory cache;
  Memory buffers;  // the workspace, the ring buffer and messages

  Bytes on(Tier tier) const { return weights[tier] + cache[tier] + buffers[tier]; }
};

// A pipeline, of which only the sizes count, and what its ranks hold. Memory and time are both
// evaluated from this, for the search's candidates as for a saved plan.
struct PlacedPipeline {
  const SizedModel& sized;
  const Cluster& cluster;
  const Layout& layout;
  const Pipeline& pipeline;
  std::span<const WeightPlacement> placements;  // by shard

  bool streams() const { return std::ranges::any_of(placements, &WeightPlacement::ring_pages); }
};

MemoryUse memory_use(const PlacedPipeline& placed, const RankShard& shard,
                     const WeightPlacement& placement);

// The coordinator's PrefixTree, in rank 0's host memory wherever the pipeline runs. Each slot has a
// node of the tree and an entry of a hash table.
inline Bytes prefix_tree_bytes(const Pipeline& pipeline) {
  return Bytes{80} * pipeline.cache_slots;
}

constexpr Tier own_tier(const RankDevice& device) {
  return device.gpu >= 0 ? Tier::gpu : Tier::cpu;
}

}  // namespace spillway
