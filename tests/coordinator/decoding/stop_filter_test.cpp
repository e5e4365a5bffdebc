#include "coordinator/decoding/stop_filter.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace spillway {
namespace {

TEST(StopFilter, CutsBeforeTheFirstMatchHoweverTheTextArrives) {
  std::mt19937 random(1);
  const auto letters = [&](std::size_t count) {
    std::string text(count, ' ');
    for (char& letter : text) letter = static_cast<char>('a' + random() % 3);
    return text;
  };
  for (int trial = 0; trial < 2000; ++trial) {
    const std::vector<std::string> stops{letters(3), letters(1 + random() % 5)};
    StopFilter filter(stops);
    std::string pushed;
    std::string passed;
    std::size_t match = std::string::npos;
    while (match == std::string::npos && pushed.size() < 20) {
      const std::string delta = letters(random() % 4);
      pushed += delta;
      passed += filter.push(delta);
      match = std::min(pushed.find(stops[0]), pushed.find(stops[1]));
      ASSERT_EQ(filter.stopped(), match != std::string::npos);
    }
    ASSERT_EQ(passed + filter.finish(), pushed.substr(0, match));
  }
}

TEST(StopFilter, HoldsBackOnlyWhatMayBeginAStop) {
  const std::vector<std::string> stops{"éa"};
  StopFilter filter(stops);
  EXPECT_EQ(filter.push("café"), "caf");
  EXPECT_EQ(filter.push("è"), "éè");
}

}  // namespace
}  // namespace spillway
