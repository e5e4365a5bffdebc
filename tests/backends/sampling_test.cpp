#include "backends/cpu/sampling.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <random>

namespace spillway {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

SampleResult sample_from(std::vector<float> logits, const SampleRequest& sample) {
  return sample_row(sample, logits);
}

std::vector<float> random_logits(std::mt19937& random, int count, float spread) {
  std::normal_distribution<float> normal(0, spread);
  std::vector<float> logits(count);
  for (float& logit : logits) logit = normal(random);
  return logits;
}

std::vector<Token> ranked(const std::vector<float>& logits) {
  std::vector<Token> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  std::stable_sort(tokens.begin(), tokens.end(),
                   [&](int a, int b) { return logits[a] > logits[b]; });
  return tokens;
}

// transformers' filters, in its order, by sorting everything.
std::map<Token, double> distribution(const std::vector<float>& logits, const Sampling& sampling) {
  std::vector<Token> tokens = ranked(logits);
  if (sampling.top_k > 0) tokens.resize(std::min<std::size_t>(tokens.size(), sampling.top_k));
  const auto weight = [&](Token token) {
    return std::exp(double{logits[token] - logits[tokens[0]]} / sampling.temperature);
  };
  double total = 0;
  for (const Token token : tokens) total += weight(token);
  std::map<Token, double> shares;
  double kept = 0;
  for (const Token token : tokens) {
    if (kept > 0 && (kept >= sampling.top_p * total || weight(token) < sampling.min_p)) break;
    kept += shares[token] = weight(token);
  }
  for (auto& [token, share] : shares) share /= kept;
  return shares;
}

TEST(SampleRequest, SamplesTheFilteredDistribution) {
  std::mt19937 random(1);
  constexpr int draws = 4000;
  for (int trial = 0; trial < 60; ++trial) {
    const auto logits =
        random_logits(random, 1 + static_cast<int>(random() % 700), trial % 2 ? 1 : 4);
    SampleRequest sample{.sampling = {.temperature = std::array{0.3F, 1.F, 2.F}[random() % 3],
                                      .top_k = std::array{0, 0, 1, 40, 5000}[random() % 5],
                                      .top_p = std::array{1.F, 0.F, 0.5F, 0.95F}[random() % 4],
                                      .min_p = std::array{0.F, 0.F, 0.1F, 1.F}[random() % 4]}};
    const auto expected = distribution(logits, sample.sampling);
    std::map<Token, int> counts;
    for (int draw = 0; draw < draws; ++draw) {
      sample.sampling.key = random();
      ++counts[sample_from(logits, sample).token];
    }
    for (const auto& [token, count] : counts) ASSERT_TRUE(expected.contains(token)) << trial;
    for (const auto& [token, share] : expected)
      ASSERT_NEAR(counts[token], share * draws, 3 + 4.5 * std::sqrt(share * (1 - share) * draws))
          << trial;
  }
}

TEST(SampleRequest, NeverDrawsABannedToken) {
  for (std::uint64_t key = 0; key < 100; ++key) {
    const SampleRequest sample{.penalties = {.biases = {{0, -infinity}, {2, -infinity}}},
                               .sampling = {.temperature = 1, .key = key}};
    EXPECT_EQ(sample_from({9, 0, 9}, sample).token, 1);
  }
}

TEST(SampleRequest, ATemperatureNearZeroIsGreedy) {
  EXPECT_EQ(sample_from({1, 3, 2}, {.sampling = {.temperature = 1e-44F}}).token, 1);
}

TEST(SampleRequest, ListsTheBestTokensInOrderWithTheLowerFirstInATie) {
  std::mt19937 random(2);
  auto logits = random_logits(random, 5000, 3);
  for (float& logit : logits) logit = std::round(logit * 4) / 4;
  for (const int count : {1, 7, 1000}) {
    std::vector<Token> listed;
    listed.reserve(count);
    const SampleResult sampled = sample_from(logits, {.logprobs = count});
    for (const auto& [token, logprob] : sampled.top) listed.push_back(token);
    EXPECT_THAT(listed, testing::ElementsAreArray(ranked(logits).data(), count));
    EXPECT_EQ(sampled.token, listed.front());
  }
}

TEST(SampleRequest, ReportsTheModelsOwnLogprobWhateverThePenalties) {
  const SampleResult sampled =
      sample_from({0, 0, 0, 0}, {.penalties = {.biases = {{2, 5}}}, .logprobs = 0});
  EXPECT_EQ(sampled.token, 2);
  EXPECT_FLOAT_EQ(sampled.logprob, std::log(0.25F));
}

TEST(SampleRequest, PresenceCountsOnceAndFrequencyEachTimeAndNeitherCountsThePrompt) {
  Penalties penalties{.history = {2, 0, 0, 0, 1}, .answer_start = 1, .presence = 1};
  EXPECT_EQ(sample_from({3, 2.5, 1.9}, {.penalties = penalties}).token, 0);
  penalties.frequency = 0.1F;
  EXPECT_EQ(sample_from({3, 2.5, 1.9}, {.penalties = penalties}).token, 2);
}

TEST(SampleRequest, SaysWhenEveryTokenIsBanned) {
  const Penalties penalties{.history = {0, 1}, .no_repeat_ngram_size = 1};
  EXPECT_EQ(sample_from({1, 2}, {.penalties = penalties}).token, -1);
  EXPECT_TRUE(sample_from({1, 2}, {.penalties = penalties, .candidates = 4}).candidates.empty());
}

TEST(SampleRequest, SaysWhenLogitsAreNotFinite) {
  for (const float bad : {infinity, std::nanf("")}) {
    for (const int place : {0, 17, 99}) {
      std::vector<float> logits(100);
      logits[place] = bad;
      EXPECT_FALSE(sample_from(logits, {}).finite);
    }
  }
}

}  // namespace
}  // namespace spillway
