#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "model/model.h"
#include "planner/cluster.h"
#include "planner/footprint.h"
#include "planner/plan.h"

// A rank's share of a pipeline, summed up so that memory and time are quick to work out.
namespace spillway {

enum Section { encoder_section, decoder_section };

// Bytes of matrices, by the rows that they multiply.
struct Work {
  double encoder = 0;  // source tokens
  double cross = 0;    // source tokens too, but in the decoder's stages
  double decoder = 0;
  double head = 0;

  Work& operator+=(const Work& other);
  double total() const { return encoder + cross + decoder + head; }
  double dot(const Work& costs) const {
    return encoder * costs.encoder + cross * costs.cross + decoder * costs.decoder +
           head * costs.head;
  }
};

// Large weights that go to one tier together.
struct Parcel {
  std::vector<WeightId> weights;
  int block = 0;  // one that reads it; all that do are on one rank
  Work work;
  Bytes resident = 0;        // on a device's own tier, padded
  Bytes bytes = 0;           // on any other
  Bytes stand_in = 0;        // for 4-bit copies of the matrices that every token needs
  std::optional<Tier> tier;  // if a device map demands one

  void include(const Parcel& other);
  bool has_matrix() const { return work.total() > 0; }
  Section section() const {
    return work.decoder + work.head > 0 ? decoder_section : encoder_section;
  }
};

// A model in the type of the run, with what each block and weight costs.
struct SizedModel {
  SizedModel(const Model& model, Precision precision);

  const Model& model;
  Precision precision;
  std::vector<std::vector<WeightId>> block_weights;
  std::vector<Parcel> singles;  // each weight alone, by WeightId

  bool is_small(WeightId id) const { return model.weights[id].use == Weight::Use::small; }
  Section section_of(int block) const {
    return block < model.encoder_blocks ? encoder_section : decoder_section;
  }
};

// What follows from a rank's blocks alone.
struct Load {
  Rank rank = 0;
  RankDevice device;  // with any cores that idle ranks leave it

  Bytes small = 0;
  Bytes slot = 0;  // of the cache, over all its layers
  Workspace workspace;
  Bytes least_page = 0;
  int matrices = 0;

  struct Part {
    int stages = 0;
    int blocks = 0;
    double columns = 0;       // that its products write for one token
    double link_latency = 0;  // of sending its stages' outputs on
    double link_per_byte = 0;
  };
  std::array<Part, 2> parts;  // by Section
  Work work;
  struct Heads {
    double columns = 0;      // of queries, over all its layers
    double cache_bytes = 0;  // of one token's keys and values
  };
  std::array<Heads, 3> attention;  // by Attention::Kind
};

// The ranks of one pipeline that have work.
struct Layout {
  std::vector<Stage> stages;
  std::vector<Load> loads;
  std::vector<int> load_of_block;
};

Layout lay_out(const SizedModel& sized, const Cluster& cluster,
               std::span<const Rank> rank_of_block);

// With one step in flight only one rank computes at a time, so each may use all of its host's
// cores. Nothing if that changes no rank.
std::optional<Layout> taking_turns(const Layout& layout, const Cluster& cluster);

// Bytes on each tier.
struct Memory {
  Bytes gpu = 0;
  Bytes cpu = 0;
  Bytes disk = 0;

  Bytes& operator[](Tier tier) { return tier == Tier::gpu ? gpu : tier == Tier::cpu ? cpu : disk; }
  Bytes operator[](Tier tier) const { return Memory(*this)[tier]; }
};

// Where a rank keeps its large weights.
struct Holding {
  Memory weights;
  Work streamed;                          // off the device's own tier
  Work paged;                             // of that, from disk
  std::array<int, 2> resident_parcels{};  // that have matrices, by Section
  std::array<int, 2> streamed_parcels{};
  Bytes largest_streamed = 0;
  Bytes stand_ins = 0;  // on the device, if the pipeline drafts with them
  Bytes page_bytes = 0;
  int ring_pages = 0;

  void add(const Parcel& parcel, Tier tier, const RankDevice& device, bool drafts = false);
  Bytes ring() const { return page_bytes * ring_pages; }
};

// A rank's memory by purpose.
struct MemoryUse {
  Memory weights;
  Memory cache;
  Memory buffers;  // the workspace, the ring and messages

  Bytes on(Tier tier) const { return weights[tier] + cache[tier] + buffers[tier]; }
};

MemoryUse memory_use(const SizedModel& sized, const Layout& layout, const Load& load,
                     const Holding& holding, const Pipeline& pipeline);

constexpr Tier own_tier(const RankDevice& device) {
  return device.gpu >= 0 ? Tier::gpu : Tier::cpu;
}

}  // namespace spillway
