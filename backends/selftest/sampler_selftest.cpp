#include "backends/selftest/sampler_selftest.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "backends/cpu/sampling.h"
#include "backends/sampler.h"

namespace spillway {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

class RandomSamples {
 public:
  RandomSamples(std::uint32_t seed, int max_tokens)
      : random_(seed), vocabulary_(1 + below(one_of({5, 200, max_tokens, max_tokens}))) {}

  int vocabulary() const { return vocabulary_; }

  // Coarse logits have many ties.
  std::vector<float> logits() {
    const auto levels = static_cast<float>(one_of({8, 1 << 18}));
    std::normal_distribution<float> normal(0, one_of({0.5F, 3.F}));
    std::vector<float> row(vocabulary_);
    for (float& logit : row) logit = std::round(normal(random_) * levels) / levels;
    if (below(8) == 0) row[token()] = one_of({-infinity, -infinity, infinity, std::nanf("")});
    return row;
  }

  SampleRequest sample() {
    return {.forced = below(8) == 0 ? token() : -1,
            .penalties = below(3) == 0 ? Penalties{} : penalties(),
            .sampling = {plain_ ? 0 : one_of({0.F, 1e-9F, 0.3F, 1.F, 2.F}),
                         one_of({0, 0, 0, 1, 2, 40, 1000}), one_of({1.F, 1.F, 0.F, 0.5F, 0.95F}),
                         one_of({0.F, 0.F, 0.F, 0.1F, 1.F}), random_()},
            .candidates = plain_ ? 0 : one_of({0, 0, 0, 0, 1, 10}),
            .renormalize = below(2) == 0,
            .logprobs = plain_ ? -1 : one_of({-1, -1, 0, 5})};
  }

 private:
  int below(int end) { return static_cast<int>(random_() % end); }
  Token token() { return below(vocabulary_); }
  template <typename Value>
  Value one_of(std::initializer_list<Value> values) {
    return values.begin()[random_() % values.size()];
  }

  // A few tokens over and over, which their biases mostly put among the best.
  Penalties penalties() {
    Penalties penalties{.answer_start = below(20),
                        .repetition = one_of({1.F, 0.75F, 1.25F}),
                        .presence = one_of({0.F, -1.5F, 0.5F}),
                        .frequency = one_of({0.F, -0.25F, 0.5F}),
                        .no_repeat_ngram_size = one_of({0, 0, 1, 2, 3, 30})};
    const auto common = {token(), token(), token(), token()};
    for (int i = 0; i < 20; ++i) penalties.history.push_back(one_of(common));
    for (int i = below(6); i > 0; --i) {
      penalties.biases.push_back({one_of(common), one_of({-infinity, 4.F, 8.F})});
    }
    if (below(3) == 0) penalties.allowed = mask();
    return penalties;
  }

  TokenMask mask() {
    TokenMask words(divide_up(vocabulary_, 32));
    for (std::uint32_t& word : words)
      word = one_of({0U, 0U, ~0U, static_cast<std::uint32_t>(random_())});
    return words;
  }

  std::mt19937_64 random_;
  int vocabulary_;
  bool plain_ = below(4) == 0;  // greedy throughout, which skips most of the work
};

// A sample result, divided into the values that must be equal and those that must be close.
struct Outcome {
  explicit Outcome(const SampleResult& sampled)
      : exact{sampled.finite, sampled.token, std::ssize(sampled.top)}, close{sampled.logprob} {
    for (const auto& [token, score] : sampled.top) {
      exact.push_back(token);
      close.push_back(score);
    }
    for (const auto& [token, score, logprob] : sampled.candidates) {
      exact.push_back(token);
      close.insert(close.end(), {score, logprob});
    }
  }

  std::vector<std::int64_t> exact;
  std::vector<float> close;
};

double error_between(const Outcome& tested, const Outcome& reference) {
  if (tested.exact != reference.exact) return infinity;
  double error = 0;
  for (std::size_t i = 0; i < reference.close.size(); ++i) {
    if (tested.close[i] == reference.close[i]) continue;  // minus infinity included
    if (std::isnan(tested.close[i])) return infinity;
    error = std::max<double>(error, std::abs(tested.close[i] - reference.close[i]));
  }
  return error;
}

}  // namespace

KernelCheck compare_samples(Device& device, std::uint32_t seed, int max_tokens) {
  constexpr int rows = 24;
  RandomSamples random(seed, max_tokens);
  std::vector<SampleRequest> samples(rows);
  std::vector<const SampleRequest*> addresses;
  std::vector<float> logits;
  std::vector<SampleResult> expected;
  for (SampleRequest& sample : samples) {
    sample = random.sample();
    addresses.push_back(&sample);
    std::vector<float> row = random.logits();
    logits.insert(logits.end(), row.begin(), row.end());
    expected.push_back(sample_row(sample, row));
  }

  const Buffer memory = device.allocate(std::ssize(logits) * size_of(DType::float32));
  const Matrix on_device{memory.get(), DType::float32, rows, random.vocabulary()};
  device.upload(Device::Queue::compute, on_device.data, logits.data(), on_device.bytes());
  device.sampler()->sample(addresses, on_device);
  device.finish(Device::Queue::compute);
  const std::vector<SampleResult> results = device.sampler()->take_results();

  // Scores stay below 128, where float32's steps are 2⁻¹⁷ at most.
  KernelCheck check{.kernel = "sampling", .tolerance = 1e-4};
  for (int row = 0; row < rows; ++row) {
    check.error =
        std::max(check.error, error_between(Outcome(results.at(row)), Outcome(expected[row])));
  }
  return check;
}

}  // namespace spillway
