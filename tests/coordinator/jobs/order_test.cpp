#include "coordinator/jobs/order.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace spillway {
namespace {

using testing::ElementsAre;

std::vector<std::size_t> order_of(const std::vector<std::vector<Token>>& prompts) {
  return starting_order(std::vector<std::span<const Token>>(prompts.begin(), prompts.end()));
}

TEST(StartingOrder, LongPromptsGoFirstAndSimilarOnesKeepTheirOrder) {
  EXPECT_THAT(order_of({{9, 9}, std::vector(40, 5), {1, 1, 1}, {}, std::vector(41, 4)}),
              ElementsAre(1, 4, 0, 2, 3));
}

TEST(StartingOrder, EveryPromptStartsOnceBesideThoseThatShareItsPrefix) {
  constexpr int prefixes = 7;
  std::mt19937 random(1);
  std::vector<std::vector<Token>> prompts;
  for (int row = 0; row < 500; ++row) {
    auto& prompt = prompts.emplace_back(20, static_cast<Token>(random() % prefixes));
    for (auto tail = random() % 200; tail > 0; --tail) prompt.push_back(random() % 50);
  }
  auto order = order_of(prompts);

  int runs = 1;
  for (std::size_t at = 1; at < order.size(); ++at) {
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
