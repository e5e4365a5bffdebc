#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <vector>

#include "planner/cost_model.h"
#include "planner/search/tiers.h"

// For a given partition, trades the KV cache, the size and number of steps, and the ring buffer
// against resident weights.
namespace spillway {

// One pipeline to plan, on ranks of its own.
struct Problem {
  const SizedModel& sized;
  const ModelGroups& groups;
  const Cluster& cluster;
  Workload workload;
  bool may_self_draft = false;  // with 4-bit copies of streamed weights
};

// Lower is better, and any plan that fits is better than any that does not.
struct Cost {
  Bytes missing = 0;
  double seconds = 0;  // predicted, with a penalty if weights leave their devices

  auto operator<=>(const Cost&) const = default;
};

// An index into the choices on each axis. All zeros take the least memory.
enum Axis { concurrency_axis, in_flight_axis, tokens_axis, ring_axis, self_draft_axis };
using Sizing = std::array<int, 5>;

struct Evaluation {
  Sizing sizing{};
  Cost cost;
  bool offloads = false;  // some weights are not on their devices
  Pipeline pipeline;      // without stages
  Tiering tiering;
  std::vector<Shortfall> shortfalls;
};

// The smallest sizes that hold the workload's longest request.
Pipeline min_pipeline(const Model& model, const Workload& workload);

class Evaluator {
 public:
  explicit Evaluator(const Problem& problem);

  // Chooses the tiers, checks the budgets and, if they hold, predicts the time. With `resident`,
  // weights stay on their devices even where that exceeds a budget.
  Evaluation evaluate(const Layout& layout, const Sizing& sizing, bool resident = false);
  Evaluation best_of_all(const Layout& layout);
  // The best that changing one size at a time reaches, which is much quicker to find.
  Evaluation best_by_axis(const Layout& layout);

  const Sizing& choices() const { return choices_; }  // how many each axis has
  std::int64_t evaluations() const { return evaluations_; }

 private:
  Pipeline pipeline_for(const Layout& layout, const Sizing& sizing) const;

  const Problem& problem_;
  std::vector<std::int64_t> concurrencies_;
  std::vector<int> step_sizes_;
  std::vector<Bytes> ring_sizes_;
  Sizing choices_;
  std::int64_t evaluations_ = 0;
};

// Grows the KV cache and the steps into the memory that is left, for requests that are larger than
// the workload's.
Pipeline with_spare_memory(const PlacedPipeline& placed, const Workload& workload);

}  // namespace spillway
