#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "planner/rank_shard.h"
#include "planner/workload.h"

// The predicted time of a workload. Requests run in waves of as many as the KV cache holds: first
// their prefill, then rounds that each decode one token for every sequence.
namespace spillway {

// The seconds for which each resource of a rank is busy. These times overlap.
struct Busy {
  double compute = 0;  // limited by arithmetic
  double memory = 0;   // limited by reading weights and the KV cache from the device's memory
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
  double extra_loading = 0;  // for making 4-bit copies, before the first request
  std::int64_t concurrency = 0;
  std::vector<Busy> busy;  // by shard
};

// The most draft tokens that one step verifies, and the KV cache slots that drafting needs.
constexpr int draft_tree_rows = 128;
constexpr int draft_cache_slots = 2 * draft_tree_rows;

// The KV cache slots that a typical request ends up holding.
std::int64_t typical_slots(const Workload& workload);

Timing predict_timing(const PlacedPipeline& placed, const Workload& workload);

}  // namespace spillway
