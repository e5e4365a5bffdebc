#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "planner/cost_model.h"
#include "planner/search/tiers.h"

// What any plan, made or saved, will use and how fast it will be.
namespace spillway {

struct RankAssessment {
  std::optional<int> pipeline;  // empty if the rank is idle
  MemoryUse memory;
  Busy busy;
};

struct Bottleneck {
  Rank rank = 0;
  const char* resource = "";  // a name from `resources`
  double share = 0;           // of the time, for which it is busy
};

struct Assessment {
  std::vector<RankAssessment> ranks;
  std::vector<Shortfall> shortfalls;
  double seconds = 0;
  double requests_per_second = 0;
  double tokens_per_second = 0;  // of answers
  double first_token = 0;
  double next_token = 0;
  std::int64_t concurrency = 0;
  Bottleneck bottleneck;
};

Assessment assess(const Model& model, const Cluster& cluster, const Workload& workload,
                  const Plan& plan);

// Removes the same share of every pipeline's KV cache slots beyond its `needed` ones, and no more
// than the budgets demand. False if the plan exceeds a budget even without those slots.
bool shrink_caches_to_fit(Plan& plan, std::span<const int> needed, const Model& model,
                          const Cluster& cluster);

}  // namespace spillway
