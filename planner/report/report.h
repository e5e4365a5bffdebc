#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "planner/assessment.h"
#include "planner/planner.h"

// A plan, explained.
namespace spillway {

constexpr int plan_version = 1;  // of what `report_json` writes

struct Advice {
  std::string change;
  double speedup = 1;  // predicted
  bool lossy = false;  // it lowers the precision, and so may change answers
};

struct Report {
  const Model& model;
  Cluster cluster;
  Workload workload;
  Plan plan;
  Assessment assessment;
  std::vector<Advice> advice;  // best first, once `advise` has been asked
};

// Refuses a plan that exceeds a budget.
Report make_report(const Model& model, const Cluster& cluster, const Workload& workload, Plan plan);

std::string summary_line(const Report& report);
std::string report_text(const Report& report);

// A fragment with its own styles, and a whole page around it.
std::string report_picture(const Report& report);
std::string report_page(const Report& report);

// What `plan --json` prints, and `--plan` reads back.
std::string report_json(const Report& report);

Precision saved_plan_precision(const Json& saved);

// Refuses a plan that is damaged, or was made for another model or other ranks.
Plan read_saved_plan(const Json& saved, const Model& model, const Cluster& cluster);

}  // namespace spillway
