#include "planner/request_capacity.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "planner/assessment.h"
#include "planner/planner.h"
#include "planner/search/sizing.h"

namespace spillway {
namespace {

constexpr Bytes tokenizer_bytes_per_token = 192;
constexpr Bytes max_usual_request_memory = 1024 * mib;
// Answers seldom run longer, so no speed is given up for more.
constexpr int max_usual_answer = 4096;
constexpr double tolerated_slowdown = 1.1;

Bytes request_memory_for(const Workload& workload, Bytes budget) {
  const Bytes usual =
      std::min({workload.wanted_request_memory, budget / 32, max_usual_request_memory});
  const Bytes needed =
      std::min(std::max(workload.needed_request_memory,
                        workload.capacity_before_speed ? workload.wanted_request_memory : 0),
               budget / 2);
  return std::max(min_request_memory + usual, needed);
}

std::optional<Plan> unless_refused(const std::function<Plan()>& make) {
  try {
    return make();
  } catch (const Refusal&) {
    return std::nullopt;
  }
}

}  // namespace

// Less memory for requests makes them wait, or refuses the largest, but lets the model run.
Plan plan_with_request_memory(const Model& model, Cluster& cluster, const Workload& workload,
                              const PlanFunction& make) {
  Bytes memory = request_memory_for(workload, cluster.node_of(0).cpu);
  const auto attempt = [&] {
    cluster.nodes[cluster.ranks.front().node].coordinator =
        tokenizer_bytes_per_token * model.vocabulary + memory - min_request_memory;
    Plan plan = make(cluster, workload);
    plan.request_memory = memory;
    return plan;
  };
  for (; memory > min_request_memory; memory = std::max(memory / 2, min_request_memory)) {
    if (auto plan = unless_refused(attempt)) return std::move(*plan);
  }
  return attempt();
}

Plan plan_with_request_capacity(const Model& model, Cluster& cluster, Workload& workload,
                                const PlanFunction& make) {
  Plan plan = plan_with_request_memory(model, cluster, workload, make);
  const auto seconds = [&](const Plan& candidate) {
    return assess(model, cluster, within_limits(workload, model), candidate).seconds;
  };
  const int slots = std::ranges::min(plan.pipelines, {}, &Pipeline::cache_slots).cache_slots;

  Workload longer = workload;
  longer.longest_answer = workload.capacity_before_speed
                              ? workload.wanted_answer
                              : std::min(workload.wanted_answer, max_usual_answer);
  for (; min_pipeline(model, within_limits(longer, model)).cache_slots > slots &&
         longer.longest_answer > workload.longest_answer;
       longer.longest_answer -=
       std::max(1, longer.longest_answer / (workload.capacity_before_speed ? 8 : 2))) {
    auto roomier = unless_refused([&] { return make(cluster, longer); });
    if (!roomier) continue;
    if (!workload.capacity_before_speed && seconds(*roomier) > tolerated_slowdown * seconds(plan))
      continue;
    roomier->request_memory = plan.request_memory;
    workload = longer;
    return std::move(*roomier);
  }
  return plan;
}

}  // namespace spillway
