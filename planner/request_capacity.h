#pragma once

#include <algorithm>
#include <functional>

#include "model/model.h"
#include "planner/cluster.h"
#include "planner/workload.h"
#include "program/plan.h"

// How much room a plan leaves for requests: memory on rank 0, and KV cache for long answers.
namespace spillway {

// The most Plan::request_memory under a `cpu` budget.
inline Bytes max_request_memory(Bytes budget) {
  return std::max(min_request_memory + budget / 32, budget / 2);
}

using PlanFunction = std::function<Plan(const Cluster&, const Workload&)>;

// Charges rank 0's node in `cluster` for the tokenizer and for as much of the memory that the
// requests want as leaves a plan.
Plan plan_with_request_memory(const Model& model, Cluster& cluster, const Workload& workload,
                              const PlanFunction& make);

// Plans with the room that `workload` needs, and as much of what it wants as is cheap. Leaves
// `cluster` and `workload` as they were for the plan returned.
Plan plan_with_request_capacity(const Model& model, Cluster& cluster, Workload& workload,
                                const PlanFunction& make);

}  // namespace spillway
