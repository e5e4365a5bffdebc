#pragma once

#include "coordinator/decoding/decode_strategy.h"

namespace spillway {

// One answer, a token at a time: the likeliest at temperature 0, and otherwise drawn with noise
// that depends only on the seed, the answer's place and the position.
class SamplingStrategy : public DecodeStrategy {
 public:
  using DecodeStrategy::DecodeStrategy;

 private:
  void complete(SampleRequest& sample, int generated) const override;
  std::vector<int> extend(std::span<SampleResult> results) override;
};

}  // namespace spillway
