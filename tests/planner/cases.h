#pragma once

#include <gmock/gmock.h>

#include <random>
#include <string>

#include "base/error.h"
#include "planner/planner.h"

// Models and clusters to plan for, and a check of plans that shares no sums with the planner.
namespace spillway {

Model llama(int layers, int width = 256, int vocabulary = 1000, bool tied = false);
Model m2m100(int layers, int width = 256, int vocabulary = 1000);
Model opt_350m();
Model llama_405b();

Cluster cluster_of(const std::string& nodes_json);
// One CPU rank on each node.
Cluster cpu_nodes(const std::vector<Bytes>& memories, Bytes disk);

Bytes model_bytes(const Model& model, Precision type = DType::float32);
Bytes bytes_on(const Plan& plan, const Model& model, Tier tier, std::optional<Rank> rank = {});
int layers_on(const Plan& plan, const Model& model, Rank rank);

// What a worker holds for its part of a plan.
Memory held_bytes(const Model& model, const Plan& plan, Rank rank);
// What the coordinator holds beside rank 0's worker.
Bytes coordinator_bytes(const Plan& plan);

// Every way in which the plan is not one that workers can run within the rules.
std::vector<std::string> faults_of(const Plan& plan, const Model& model, const Cluster& cluster,
                                   const Workload& workload, const PlanRules& rules);

struct Case {
  Model model;
  Cluster cluster;
  Workload workload;
  PlanRules rules;
};

Case random_case(std::mt19937& random, int max_layers, int max_ranks);

// `usual`, times SPILLWAY_TEST_SCALE.
int case_count(int usual);

inline auto refuses_with(const auto&... parts) {
  return testing::ThrowsMessage<Refusal>(testing::AllOf(testing::_, testing::HasSubstr(parts)...));
}

}  // namespace spillway
