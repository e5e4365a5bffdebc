#include "coordinator/decoding/sampling_strategy.h"

#include "base/random.h"

namespace spillway {

void SamplingStrategy::complete(SampleRequest& sample, int generated) const {
  sample.sampling = settings().sampling;
  sample.sampling.key = settings().seed;
  for (const int part : {place_.index, place_.part, generated}) {
    sample.sampling.key = random_bits(sample.sampling.key, part);
  }
}

std::vector<int> SamplingStrategy::extend(std::span<SampleResult> results) {
  const Token token = results.front().token;
  const auto ending = ending_with(token);
  reply_->add(place_, std::move(results.front()), ending);
  if (ending || !reply_->wants(place_.index)) {
    sequences_.clear();
    return {};
  }
  sequences_.front().push_back(token);
  return {0};
}

}  // namespace spillway
