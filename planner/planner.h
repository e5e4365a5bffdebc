#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/model.h"
#include "planner/cluster.h"
#include "planner/device_map.h"
#include "planner/search/partition.h"
#include "planner/workload.h"
#include "program/plan.h"

namespace spillway {

// The choices that the user has made.
struct PlanRules {
  Precision precision{};
  bool speculate = true;
  std::vector<std::string> no_split;  // empty for the family's layer classes
  std::optional<PartitionRule> rule;  // from a named device map
  std::vector<Place> places;          // from a device map file
  std::int64_t effort = 4'000'000;    // bounds the search to about a tenth of a second
};

// The plan that is predicted to finish the workload soonest. If none fits, refuses with what is
// missing and where.
Plan make_plan(const Model& model, const Cluster& cluster, const Workload& workload,
               const PlanRules& rules);

// The workload with every count at least 1 and every length inside the model's context.
Workload within_limits(Workload workload, const Model& model);

// The rule behind "balanced", "balanced_low_0" or "sequential".
std::optional<PartitionRule> named_map(std::string_view name);

}  // namespace spillway
