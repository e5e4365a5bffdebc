#pragma once

#include "model/model.h"
#include "planner/planner.h"

namespace spillway {

// A small model that guesses the tokens of a large one. It is resident on rank 0's device, in a run
// of one rank of its own, and its cache has the same slots as the first pipeline's.
struct DraftModel {
  Model model;
  Plan plan;
};

// Its weights, cache and workspace.
Bytes draft_bytes(const DraftModel& draft);

// Sets `draft.plan` and returns the large model's, for the memory that is left.
// Refuses a draft that does not fit, or whose token ids or positions do not match.
Plan make_plan_with_draft(const Model& model, DraftModel& draft, Cluster cluster, Workload workload,
                          PlanRules rules);

}  // namespace spillway
