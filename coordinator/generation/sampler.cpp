#include "coordinator/generation/sampler.h"

#include <cstdint>
#include <initializer_list>

namespace spillway {
namespace {

// Uniform in [0, 1), through SplitMix64's finaliser.
double keyed_draw(std::uint64_t seed, std::initializer_list<int> keys) {
  const auto mix = [](std::uint64_t bits) {
    bits += 0x9E3779B97F4A7C15;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  };
  std::uint64_t state = mix(seed);
  for (const int key : keys) state = mix(state + key);
  return static_cast<double>(state >> 11) * 0x1p-53;
}

}  // namespace

void Sampler::complete(Pick& pick) const {
  pick.sampling = settings().sampling;
  pick.sampling.draw = keyed_draw(settings().seed, {place_.index, place_.part, generated()});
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
