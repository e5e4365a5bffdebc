#include "coordinator/memory_semaphore.h"

#include <gmock/gmock.h>

#include <map>
#include <utility>

namespace spillway {
namespace {

using testing::ElementsAre;

struct MemorySemaphoreTest : testing::Test {
  void claim(int number, Bytes bytes, bool interactive = false) {
    claims.try_emplace(number, semaphore, bytes).first->second.request(interactive, [=, this] {
      granted.push_back(number);
    });
  }

  std::shared_ptr<MemorySemaphore> semaphore = std::make_shared<MemorySemaphore>(160);
  std::vector<int> granted;
  std::map<int, MemorySemaphore::Claim> claims;
};

TEST_F(MemorySemaphoreTest, ClaimsAreGrantedInOrderAsMemoryIsGivenBack) {
  claim(1, 80);
  claim(2, 1000);
  claim(3, 1);
  EXPECT_THAT(granted, ElementsAre(1));
  EXPECT_EQ(semaphore->waiting(), 2);
  claims.erase(1);
  EXPECT_THAT(granted, ElementsAre(1, 2));
  claims.erase(2);
  EXPECT_THAT(granted, ElementsAre(1, 2, 3));
}

TEST_F(MemorySemaphoreTest, AWithdrawnClaimMakesWayAndAGrantedOneStays) {
  claim(1, 80);
  claim(2, 80);
  claim(3, 40);
  claims.at(1).withdraw();
  EXPECT_THAT(granted, ElementsAre(1));
  claims.at(2).withdraw();
  EXPECT_THAT(granted, ElementsAre(1, 3));
}

TEST_F(MemorySemaphoreTest, TheLastQuarterIsForClaimsThatGrow) {
  claim(1, 120);
  claim(2, 1);
  EXPECT_FALSE(claims.at(2).granted());
  EXPECT_TRUE(claims.at(1).grow(40));
  EXPECT_FALSE(claims.at(1).grow(1));
  claims.erase(1);
  EXPECT_TRUE(claims.at(2).grow(159));
}

TEST_F(MemorySemaphoreTest, SmallInteractiveClaimsOvertakeAndStarveNoOne) {
  claim(1, 1000);
  claim(2, 1000);
  for (const int number : {3, 4, 5}) claim(number, 10, true);
  EXPECT_THAT(granted, ElementsAre(1, 3, 4));
  claims.erase(1);
  EXPECT_THAT(granted, ElementsAre(1, 3, 4, 2));
}

TEST_F(MemorySemaphoreTest, ClaimsThatWaitWhenItClosesAreNeverGranted) {
  claim(1, 120);
  claim(2, 1);
  std::exchange(semaphore, nullptr)->close();
  claims.erase(1);
  EXPECT_THAT(granted, ElementsAre(1));
}

}  // namespace
}  // namespace spillway
