#pragma once

#include "backends/aten/tensors.h"
#include "backends/sampler.h"

// The parts of `sample_row`, for many rows at once. `scores` is float32 [samples, vocabulary].
namespace spillway {

// [samples, 1]
at::Tensor column_of(SampleRequests samples, c10::Device device, const auto& value_of) {
  std::vector<decltype(value_of(*samples.front()))> values;
  values.reserve(samples.size());
  for (const SampleRequest* sample : samples) values.push_back(value_of(*sample));
  return to_device(device, values).unsqueeze(1);
}

inline bool any_of(SampleRequests samples, const auto& holds) {
  return std::ranges::any_of(samples, [&](const SampleRequest* sample) { return holds(*sample); });
}

inline int max_of(SampleRequests samples, const auto& count_of) {
  return count_of(**std::ranges::max_element(
      samples, {}, [&](const SampleRequest* sample) { return count_of(*sample); }));
}

inline bool is_random(const SampleRequest& sample) {
  return sample.sampling.temperature != 0 && sample.candidates == 0 && sample.forced < 0;
}

// Both are [samples, count].
struct Ranking {
  at::Tensor scores;
  at::Tensor tokens;
};

// Best first, banned tokens included; the lower token wins a tie.
Ranking best_of(const at::Tensor& scores, std::int64_t count);

// `log_totals` is [samples, 1]: a beam's penalties apply to the logits minus this.
void penalize(SampleRequests samples, const at::Tensor& scores, const at::Tensor& log_totals);

// Overwrites `tokens`, [samples, 1], in the rows that are not greedy.
void draw(SampleRequests samples, const at::Tensor& scores, const at::Tensor& tokens);

}  // namespace spillway
