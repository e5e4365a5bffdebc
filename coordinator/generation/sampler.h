#pragma once

#include "coordinator/generation/search.h"

namespace spillway {

// One answer, a token at a time: the likeliest at temperature 0, and otherwise drawn with noise
// that depends only on the seed, the answer's place and the position.
class Sampler : public Search {
 public:
  using Search::Search;

 private:
  void complete(Pick& pick, int generated) const override;
  std::vector<int> extend(std::span<Choice> choices) override;
};

}  // namespace spillway
