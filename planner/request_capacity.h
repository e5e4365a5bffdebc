#pragma once

#include <functional>

#include "model/model.h"
#include "planner/cluster.h"
#include "planner/workload.h"
#include "program/plan.h"

// How much room a plan leaves for requests: memory on rank 0, and KV cache for long answers.
namespace spillway {

// Charges rank 0's node for the tokenizer and for a Plan::request_memory of this size.
void reserve_for_coordinator(Cluster& cluster, const Model& model, Bytes request_memory);

using PlanFunction = std::function<Plan(const Cluster&, const Workload&)>;

// Plans with the room that `workload` needs, and as much of what it wants as is cheap. Leaves
// `cluster` and `workload` as they were for the plan returned.
Plan plan_with_request_capacity(const Model& model, Cluster& cluster, Workload& workload,
                                const PlanFunction& make);

}  // namespace spillway
