#pragma once

#include <filesystem>
#include <future>
#include <optional>
#include <string>

#include "model/model.h"
#include "planner/draft.h"
#include "planner/report/advice.h"
#include "planner/report/report.h"
#include "planner/workload.h"
#include "program/plan.h"
#include "runtime/placement_options.h"
#include "transport/transport.h"

namespace spillway {

struct Placement {
  Plan plan;
  std::filesystem::path offload_folder;  // this rank's
  // On rank 0 only:
  std::string summary;  // one line, for the start of a run
  // What `plan --json` prints, and the HTML fragment that `plan --html` wraps in a page. Both are
  // made lazily, since each piece of advice in them costs another plan.
  std::shared_future<std::string> json;
  std::shared_future<std::string> picture;
  double predicted_requests_per_second = 0;
  std::optional<DraftModel> draft;
};

// Every rank calls this: it probes the ranks, plans for rank 0's `workload` and shares the plan.
// It leaves each rank free to run on its share of the node's cores.
Placement place_model(Transport& transport, const Model& model, const PlacementOptions& options,
                      const Workload& workload);

// A plan needs no weights, so none are downloaded. If they are on disk, their headers give the tied
// weights and the types.
Model model_to_plan(const std::string& name);

struct Explanation {
  Report report;
  std::string draft;  // the draft model's memory, which the report omits; empty without one
  Replanning replanning;

  Report advised_report() const;
};

// The same plan with an explanation, on rank 0 only. It is for the cluster in the file `described`,
// if one is named, and otherwise for these ranks.
std::optional<Explanation> explain_placement(Transport& transport, const Model& model,
                                             const PlacementOptions& options,
                                             const Workload& workload,
                                             const std::filesystem::path& described);

}  // namespace spillway
