#include "jobs/order.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace spillway {
namespace {

std::vector<std::size_t> order_of(const std::vector<std::vector<Token>>& prompts) {
  return starting_order(std::vector<std::span<const Token>>(prompts.begin(), prompts.end()));
}

TEST(StartingOrder, KeepsInputOrderForHalfTheRowsAndEndsOnShortOnes) {
  for (const int system_prompt : {0, 30}) {
    std::mt19937 random(1);
    std::vector<std::vector<Token>> prompts;
    for (int row = 0; row < 947; ++row) {
      auto& prompt = prompts.emplace_back(system_prompt, 1);
      for (auto tail = 1 + random() % 200; tail > 0; --tail) prompt.push_back(random() % 50);
    }
    const auto order = order_of(prompts);
    for (std::size_t at = 0; at < prompts.size() / 2; ++at) ASSERT_EQ(order[at], at);
    for (std::size_t at = order.size() - 20; at < order.size(); ++at) {
      EXPECT_LT(prompts[order[at]].size(), 64);
    }
  }
}

TEST(StartingOrder, AfterTheLeadingRowsPromptsStartOnceBesideThoseThatShareTheirPrefix) {
  constexpr int prefixes = 7;
  std::mt19937 random(1);
  std::vector<std::vector<Token>> prompts;
  for (int row = 0; row < 500; ++row) {
    auto& prompt = prompts.emplace_back(20, static_cast<Token>(random() % prefixes));
    for (auto tail = random() % 200; tail > 0; --tail) prompt.push_back(random() % 50);
  }
  auto order = order_of(prompts);

  for (std::size_t at = 0; at < leading_rows; ++at) EXPECT_EQ(order[at], at);
  int runs = 1;
  for (std::size_t at = leading_rows + 1; at < order.size(); ++at) {
    runs += prompts[order[at]][0] != prompts[order[at - 1]][0];
  }
  EXPECT_EQ(runs, prefixes);
  std::vector<std::size_t> all(prompts.size());
  std::iota(all.begin(), all.end(), 0);
  std::ranges::sort(order);
  EXPECT_EQ(order, all);
}

}  // namespace
}  // namespace spillway
