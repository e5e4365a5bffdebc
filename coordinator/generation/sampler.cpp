#include "coordinator/generation/sampler.h"

#include "base/random.h"

namespace spillway {

void Sampler::complete(Pick& pick, int generated) const {
  pick.sampling = settings().sampling;
  pick.sampling.key = settings().seed;
  for (const int part : {place_.index, place_.part, generated}) {
    pick.sampling.key = random_bits(pick.sampling.key, part);
  }
}

std::vector<int> Sampler::extend(std::span<Choice> choices) {
  const Token token = choices.front().token;
  const auto ending = ending_with(token);
  reply_->add(place_, std::move(choices.front()), ending);
  if (ending || !reply_->wants(place_.index)) {
    sequences_.clear();
    return {};
  }
  sequences_.front().push_back(token);
  return {0};
}

}  // namespace spillway
