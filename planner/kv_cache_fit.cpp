#include "planner/kv_cache_fit.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "planner/assessment.h"

namespace spillway {

bool shrink_caches_to_fit(Plan& plan, std::span<const int> needed, const Model& model,
                          const Cluster& cluster) {
  constexpr int shares = 1024;
  std::vector<std::int64_t> spare(needed.size());
  for (std::size_t i = 0; i < spare.size(); ++i) {
    spare[i] = plan.pipelines[i].cache_slots - needed[i];
  }
  const auto keep_and_fit = [&](int kept) {
    for (std::size_t i = 0; i < spare.size(); ++i) {
      plan.pipelines[i].cache_slots = needed[i] + static_cast<int>(spare[i] * kept / shares);
    }
    return assess(model, cluster, {}, plan).shortfalls.empty();
  };
  if (keep_and_fit(shares)) return true;
  const auto counts = std::views::iota(1, shares);
  const auto too_many = std::ranges::partition_point(counts, keep_and_fit);
  return keep_and_fit(static_cast<int>(too_many - counts.begin()));
}

}  // namespace spillway
