#pragma once

#include <span>
#include <string>
#include <vector>

#include "planner/rank_shard.h"
#include "planner/search/groups.h"

namespace spillway {

struct Tiering {
  std::vector<Tier> tiers;                  // by weight group
  std::vector<WeightPlacement> placements;  // by shard
};

struct TierOptions {
  Bytes ring = 0;           // the ring buffer of a rank that streams is about this large
  bool self_draft = false;  // what is streamed for every token leaves a 4-bit copy on the device
  bool resident = false;    // nothing leaves its device, unless a device map demands it
};

// Keeps each weight group on the fastest tier that has room once the KV cache and the buffers have
// theirs. The result may exceed a budget.
Tiering choose_tiers(const PlacedPipeline& placed, const ModelGroups& groups, TierOptions options);

// Reassigns the same tiers so that resident layers lie evenly between streamed ones.
void interleave_tiers(const ModelGroups& groups, const Layout& layout, std::vector<Tier>& tiers);

// A budget that is too small: a GPU's, or that of the node of `rank`.
struct Shortfall {
  Rank rank = 0;
  Tier tier = Tier::cpu;
  Bytes needed = 0;
  Bytes budget = 0;
};

// Adds up what pipelines take of each budget, including those that ranks share.
class MemoryAccount {
 public:
  explicit MemoryAccount(const Cluster& cluster);

  MemoryAccount& add(const PlacedPipeline& placed);
  std::vector<Shortfall> shortfalls() const;

 private:
  struct NodeUse {
    Rank rank = 0;
    Memory used;
  };
  const Cluster& cluster_;
  std::vector<NodeUse> nodes_;
  std::vector<Shortfall> gpus_;
};

// A line for each shortfall: where it is, how much is missing, and the budget that would do.
std::string describe(std::span<const Shortfall> shortfalls, const Cluster& cluster);

}  // namespace spillway
