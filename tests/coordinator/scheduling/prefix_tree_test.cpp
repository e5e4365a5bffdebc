#include "coordinator/scheduling/prefix_tree.h"

#include <gtest/gtest.h>

namespace spillway {
namespace {

constexpr Slot root = PrefixTree::root;

TEST(PrefixTree, ForksHoldTheirCommonPrefixOnce) {
  PrefixTree cache(10, false);
  const Slot stem = cache.append(cache.append(root, 1), 2);
  cache.share(stem);
  const Slot left = cache.append(stem, 3);
  const Slot right = cache.append(stem, 4);
  EXPECT_EQ(cache.held(), 4);
  cache.release(left);
  EXPECT_EQ(cache.held(), 3);
  cache.release(right);
  EXPECT_EQ(cache.held(), 0);
  EXPECT_FALSE(cache.follow(root, 1));
}

TEST(PrefixTree, KeptPrefixesGoOldestFirstAndFromTheirEnds) {
  PrefixTree cache(4, true);
  const Slot older = cache.append(root, 1);
  cache.release(cache.append(older, 2));
  const Slot newer = cache.append(root, 3);
  const Slot newer_end = cache.append(newer, 4);
  cache.release(newer_end);

  cache.append(root, 5);
  EXPECT_EQ(cache.follow(root, 1), older);
  EXPECT_FALSE(cache.follow(older, 2));
  EXPECT_EQ(cache.follow(root, 3), newer);
  EXPECT_EQ(cache.follow(newer, 4), newer_end);
  EXPECT_EQ(cache.available(), 0);
}

}  // namespace
}  // namespace spillway
