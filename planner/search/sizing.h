#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <vector>

#include "planner/cost_model.h"
#include "planner/search/tiers.h"

// For given cuts, trades the cache, the size and number of steps, and the ring against resident
// weights.
namespace spillway {

// One pipeline to plan, on ranks of its own.
struct Problem {
  const SizedModel& sized;
  const ModelGroups& groups;
  const Cluster& cluster;
  Workload workload;
  bool may_draft = false;  // with stand-ins for streamed weights
};

// Lower is better, and any plan that fits is better than any that does not.
struct Cost {
  Bytes missing = 0;
  double seconds = 0;  // predicted, and marked up if weights leave their devices

  auto operator<=>(const Cost&) const = default;
};

// A step along each of: requests at once, steps in flight, tokens a step, the ring, and drafting or
// not. All zero is the least memory.
using Sizing = std::array<int, 5>;

struct Trial {
  Sizing sizing{};
  Cost cost;
  Pipeline pipeline;  // without stages
  Tiering tiering;
  std::vector<Shortfall> shortfalls;
  Timing timing;
};

// The smallest sizes that hold the workload's longest request.
Pipeline min_pipeline(const Model& model, const Workload& workload);

class Sizer {
 public:
  Sizer(const Problem& problem, const Layout& layout);

  Trial smallest() { return attempt({}); }
  Trial best_of_all();
  // The best that changing one or two sizes at a time reaches from `start`; much quicker.
  Trial best_near(Sizing start);

  std::int64_t trials() const { return trials_; }

 private:
  Trial attempt(const Sizing& sizing);
  void settle_each_axis(Trial& current);
  bool trade_requests_for_tokens(Trial& current);

  const Problem& problem_;
  const Layout& layout_;
  std::optional<Layout> in_turns_;
  std::array<std::vector<std::int64_t>, 5> choices_;
  std::int64_t trials_ = 0;
};

// Grows the cache and the steps into the memory that a trial leaves, for requests that are larger
// than the workload's.
Pipeline with_spare_memory(const Problem& problem, const Layout& layout, const Trial& trial);

}  // namespace spillway
