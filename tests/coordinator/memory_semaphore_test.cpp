#include "coordinator/memory_semaphore.h"

#include <gmock/gmock.h>

#include <map>

namespace spillway {
namespace {

using testing::ElementsAre;

struct MemorySemaphoreTest : testing::Test {
  void claim(int number, Bytes bytes) {
    claims.try_emplace(number, account, bytes).first->second.request([=, this] {
      granted.push_back(number);
    });
  }

  MemorySemaphore account{100};
  std::vector<int> granted;
  std::map<int, MemorySemaphore::Claim> claims;
};

TEST_F(MemorySemaphoreTest, ClaimsAreGrantedInOrderAsMemoryIsGivenBack) {
  claim(1, 50);
  claim(2, 100);
  claim(3, 1);
  EXPECT_THAT(granted, ElementsAre(1));
  EXPECT_EQ(account.waiting(), 2);
  claims.erase(1);
  EXPECT_THAT(granted, ElementsAre(1, 2));
  claims.erase(2);
  EXPECT_THAT(granted, ElementsAre(1, 2, 3));
}

TEST_F(MemorySemaphoreTest, AWithdrawnClaimMakesWayAndAGrantedOneStays) {
  claim(1, 50);
  claim(2, 50);
  claim(3, 25);
  claims.at(1).withdraw();
  EXPECT_THAT(granted, ElementsAre(1));
  claims.at(2).withdraw();
  EXPECT_THAT(granted, ElementsAre(1, 3));
}

TEST_F(MemorySemaphoreTest, TheLastQuarterIsForClaimsThatGrow) {
  claim(1, 75);
  claim(2, 1);
  EXPECT_FALSE(claims.at(2).granted());
  EXPECT_TRUE(claims.at(1).grow(25));
  EXPECT_FALSE(claims.at(1).grow(1));
  claims.erase(1);
  EXPECT_TRUE(claims.at(2).grow(99));
}

}  // namespace
}  // namespace spillway
