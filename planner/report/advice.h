#pragma once

#include <functional>
#include <vector>

#include "planner/report/report.h"

// What would make a plan faster. Each change is planned in full, as it would be if the user made
// it.
namespace spillway {

// Another precision, and the cluster with its speeds and disk budgets in that precision.
struct OtherPrecision {
  Precision precision;
  Cluster cluster;
};

struct Replanning {
  PlanRules rules;
  std::function<Report(const Cluster&, const PlanRules&)> replan;  // as the report itself was made
  std::vector<OtherPrecision> precisions;
  bool fixed_threads = false;  // by --threads, so that more cores would stay idle
  bool saved_plan = false;     // the report is of a --plan file, which no change would alter
};

// The precisions with smaller weights that changing one option would give.
std::vector<Precision> smaller_precisions(Precision precision);

// Tries doubling each resource and changing each option. Returns those that gain 5%, best first.
std::vector<Advice> advise(const Report& report, const Replanning& replanning);

}  // namespace spillway
