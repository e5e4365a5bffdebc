#include "coordinator/scheduling/step_shares.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace spillway {
namespace {

// In units of `balanced_rows`: large enough to run at full speed, and small enough to wait for.
constexpr int full_speed_step = 16;
// Each time a short request generates this many tokens, it gives long work more of the step.
constexpr int tokens_per_concession = 32;
constexpr int max_concessions = 3;

}  // namespace

std::vector<int> share_step(std::span<const Demand> demands, int balanced_rows, int step_tokens) {
  int short_tokens = 0;
  int long_demands = 0;
  int youngest = std::numeric_limits<int>::max();  // of the short ones
  for (const Demand& demand : demands) {
    if (demand.is_batch || std::max(demand.tokens, demand.sequences) > balanced_rows) {
      ++long_demands;
    } else {
      short_tokens += demand.tokens;
      youngest = std::min(youngest, demand.generated);
    }
  }

  // Beside short requests, each long one adds only the rows that cost about one more decoding step.
  int left =
      std::max(full_speed_step * balanced_rows, static_cast<int>(demands.size()) * balanced_rows);
  if (youngest != std::numeric_limits<int>::max()) {
    const int concessions = std::min(youngest / tokens_per_concession, max_concessions);
    left = short_tokens + std::max(short_tokens, long_demands * balanced_rows * (1 + concessions));
  }
  left = std::min(left, step_tokens);

  std::vector<int> shares(demands.size());
  const auto give = [&](std::size_t index, int limit) {
    const int tokens = std::min({demands[index].tokens - shares[index], limit, left});
    shares[index] += tokens;
    left -= tokens;
  };
  // The head of the queue always progresses. Then the smallest demand goes first, batch rows last.
  if (!demands.empty()) give(0, std::min(balanced_rows, std::max(1, left / 2)));
  std::vector<std::size_t> order(demands.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t index) {
    return std::pair(demands[index].is_batch, demands[index].tokens);
  });
  for (const std::size_t index : order) give(index, left);
  return shares;
}

}  // namespace spillway
