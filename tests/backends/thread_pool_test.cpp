#include "backends/thread_pool.h"

#include <gmock/gmock.h>

namespace spillway {
namespace {

TEST(ThreadPool, TakesEveryTurnOnce) {
  ThreadPool pool(4);
  for (int count = 0; count < 300; ++count) {
    std::vector<int> cos_sin(count);
    pool.run(count, [&](std::int64_t index, int /*thread*/) { ++cos_sin[index]; });
    ASSERT_THAT(cos_sin, testing::Each(1));
  }
}

TEST(ThreadPool, HandsAnErrorToTheCallerAndCarriesOn) {
  ThreadPool pool(3);
  const auto fail_once = [](std::int64_t index, int /*thread*/) {
    if (index == 77) throw std::runtime_error("turn 77");
  };
  EXPECT_THROW(pool.run(100, fail_once), std::runtime_error);
  EXPECT_NO_THROW(pool.run(50, fail_once));
}

}  // namespace
}  // namespace spillway
