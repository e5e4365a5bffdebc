#include "coordinator/http/allowance.h"

#include <gmock/gmock.h>

#include <vector>

namespace spillway {
namespace {

using testing::ElementsAre;

class AllowanceTest : public testing::Test {
 protected:
  Allowance::Claim ask(int amount) {
    const Allowance::Claim claim = allowance.new_claim();
    allowance.await(claim, amount, [=, this] { started.push_back(amount); });
    return claim;
  }

  void release(Allowance::Claim claim) { const Allowance::Release now(allowance, claim); }

  Allowance allowance{10};
  std::vector<int> started;
};

TEST_F(AllowanceTest, ClaimsStartInOrderAsRoomIsGivenBack) {
  const auto first = ask(6);
  const auto whole = ask(10);
  ask(1);
  ask(9);
  EXPECT_THAT(started, ElementsAre(6));
  release(first);
  release(first);
  EXPECT_THAT(started, ElementsAre(6, 10));
  release(whole);
  EXPECT_THAT(started, ElementsAre(6, 10, 1, 9));
}

TEST_F(AllowanceTest, OnlyAClaimThatWaitsCanBeWithdrawn) {
  const auto running = ask(6);
  const auto waiting = ask(5);
  ask(4);
  allowance.withdraw(running);
  EXPECT_EQ(allowance.waiting(), 2);
  allowance.withdraw(waiting);
  release(running);
  EXPECT_THAT(started, ElementsAre(6, 4));
}

}  // namespace
}  // namespace spillway
