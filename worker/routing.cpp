#include "worker/routing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace spillway {
namespace {

// The lower number wins a tie, and NaN comes last.
std::vector<int> best_experts(std::span<const float> scores, int count) {
  std::vector<int> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::partial_sort(order, order.begin() + count, {}, [&](int expert) {
    return std::pair(std::isnan(scores[expert]) ? 1 : -scores[expert], expert);
  });
  order.resize(count);
  return order;
}

}  // namespace

Routing route(const ExpertsOp& op, std::span<const float> logits) {
  const std::size_t experts = op.experts.size();
  std::vector<std::vector<std::pair<std::int32_t, float>>> chosen(experts);
  std::vector<float> scores(experts);
  for (std::int32_t row = 0; row * experts < logits.size(); ++row) {
    const auto own = logits.subspan(row * experts, experts);
    const float top = std::ranges::max(own);
    std::ranges::transform(own, scores.begin(), [&](float logit) { return std::exp(logit - top); });
    const float total = std::accumulate(scores.begin(), scores.end(), 0.0F);

    const std::vector<int> best = best_experts(scores, op.top_k);
    float best_total = 0;
    for (const int expert : best) best_total += scores[expert];
    const float divisor = op.normalize_top_k && std::isfinite(total) ? best_total : total;
    for (const int expert : best) chosen[expert].emplace_back(row, scores[expert] / divisor);
  }

  Routing routing{.offsets = {0}};
  for (const auto& tokens : chosen) {
    for (const auto& [row, weight] : tokens) {
      routing.rows.push_back(row);
      routing.weights.push_back(weight);
    }
    routing.offsets.push_back(std::ssize(routing.rows));
  }
  return routing;
}

}  // namespace spillway
