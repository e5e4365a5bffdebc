#pragma once

#include <span>
#include <string>
#include <vector>

#include "planner/rank_shard.h"
#include "planner/search/groups.h"

namespace spillway {

struct Tiering {
  std::vector<Tier> tiers;                  // by parcel
  std::vector<WeightPlacement> placements;  // by load
};

// Keeps each parcel on the fastest tier that has room once the cache and buffers have theirs. A
// rank that streams gets a ring of about `ring` bytes. If the pipeline `drafts`, what is streamed
// for every token leaves a stand-in behind. The result may exceed a budget.
Tiering choose_tiers(const SizedModel& sized, const ModelGroups& groups, const Cluster& cluster,
                     const Layout& layout, const Pipeline& pipeline, Bytes ring, bool drafts);

// Deals the same tiers out again so that resident layers lie evenly between streamed ones.
void interleave_tiers(const ModelGroups& groups, const Layout& layout, std::vector<Tier>& tiers);

// A budget that is too small: a GPU's, or that of the node of `rank`.
struct Shortfall {
  Rank rank = 0;
  Tier tier = Tier::cpu;
  Bytes needed = 0;
  Bytes budget = 0;
};

// Adds up what ranks take of the budgets that they share.
class MemoryAccount {
 public:
  explicit MemoryAccount(const Cluster& cluster);

  void add(Rank rank, const MemoryUse& use);
  void add(const SizedModel& sized, const Layout& layout,
           std::span<const WeightPlacement> placements, const Pipeline& pipeline);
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

// One line each: where, how much is missing, and the budget that would do.
std::string describe(std::span<const Shortfall> shortfalls, const Cluster& cluster);

}  // namespace spillway
