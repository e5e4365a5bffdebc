#pragma once

#include "worker/kernels/aten/tensors.h"
#include "worker/picker.h"

// The parts of `choose`, for many rows at once. `scores` is float32 [picks, vocabulary].
namespace spillway {

// [picks, 1]
at::Tensor column_of(Picks picks, c10::Device device, const auto& value_of) {
  std::vector<decltype(value_of(*picks.front()))> values;
  values.reserve(picks.size());
  for (const Pick* pick : picks) values.push_back(value_of(*pick));
  return to_device(device, values).unsqueeze(1);
}

inline bool any_of(Picks picks, const auto& holds) {
  return std::ranges::any_of(picks, [&](const Pick* pick) { return holds(*pick); });
}

inline int most_of(Picks picks, const auto& count_of) {
  return count_of(
      **std::ranges::max_element(picks, {}, [&](const Pick* pick) { return count_of(*pick); }));
}

inline bool samples(const Pick& pick) {
  return pick.sampling.temperature != 0 && pick.candidates == 0 && pick.forced < 0;
}

// Both are [picks, count].
struct Ranking {
  at::Tensor scores;
  at::Tensor tokens;
};

// Best first, banned tokens included; the lower token wins a tie.
Ranking best_of(const at::Tensor& scores, std::int64_t count);

// `log_totals` is [picks, 1]: a beam's penalties apply to logits less this.
void penalize(Picks picks, const at::Tensor& scores, const at::Tensor& log_totals);

// Overwrites `tokens`, [picks, 1], where a pick samples.
void draw(Picks picks, const at::Tensor& scores, const at::Tensor& tokens);

}  // namespace spillway
