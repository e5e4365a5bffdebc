#pragma once

#include "model/model.h"
#include "planner/planner.h"

namespace spillway {

// A small model that drafts tokens for a large one. It is resident on rank 0's device, in a run
// of one rank of its own, and its KV cache has the same slots as the first pipeline's.
struct DraftModel {
  Model model;
  Plan plan;
};

// Its weights, KV cache and workspace.
Bytes draft_bytes(const DraftModel& draft);

// Sets `draft.plan` and returns the large model's, for the memory that is left.
// Refuses a draft that does not fit, or whose vocabulary or context length does not match.
Plan make_plan_with_draft(const Model& model, DraftModel& draft, Cluster cluster, Workload workload,
                          PlanRules rules);

}  // namespace spillway
