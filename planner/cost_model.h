#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "planner/rank_shard.h"
#include "planner/workload.h"

// The model of time. Requests run in waves: all prompts, then one token each a round.
namespace spillway {

// Seconds for which each resource of a rank is at work. They overlap.
struct Busy {
  double compute = 0;  // limited by arithmetic
  double memory = 0;   // limited by reading weights and cache from the device's memory
  double upload = 0;
  double disk = 0;  // the host's, which its ranks share
  double link = 0;
};

constexpr std::pair<const char*, double Busy::*> resources[] = {
    {"compute", &Busy::compute}, {"memory", &Busy::memory}, {"upload", &Busy::upload},
    {"disk", &Busy::disk},       {"link", &Busy::link},
};

struct Timing {
  double seconds = 0;      // for all of the workload's requests
  double first_token = 0;  // of the first wave's last request
  double next_token = 0;
  double extra_loading = 0;  // making stand-ins, before the first request
  std::int64_t concurrency = 0;
  std::vector<Busy> busy;  // by load
};

// The most drafted tokens that one step verifies.
constexpr int draft_tree_rows = 128;

// Slots of the cache that a typical request ends up holding.
std::int64_t typical_slots(const Workload& workload);

// Needs only the sizes of `pipeline`, not its stages. `placements` go with the layout's loads.
Timing predict_timing(const SizedModel& sized, const Cluster& cluster, const Workload& workload,
                      const Layout& layout, std::span<const WeightPlacement> placements,
                      const Pipeline& pipeline);

}  // namespace spillway
