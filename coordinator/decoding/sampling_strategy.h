#pragma once

#include "coordinator/decoding/decode_strategy.h"

namespace spillway {

// Greedy decoding at temperature 0, and otherwise sampling. The noise depends only on the seed, the
// AnswerPlace and the position, so batching never changes an answer.
class SamplingStrategy : public DecodeStrategy {
 public:
  using DecodeStrategy::DecodeStrategy;

 private:
  void complete(SampleRequest& sample, int generated) const override;
  std::vector<int> extend(std::span<SampleResult> results) override;
};

}  // namespace spillway
