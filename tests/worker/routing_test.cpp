#include "worker/routing.h"

#include <gmock/gmock.h>

#include <cmath>

namespace spillway {
namespace {

using testing::ElementsAre;
using testing::FloatEq;
using testing::IsNan;

Routing top_two_of_three(const std::vector<float>& logits, bool normalize) {
  return route({.top_k = 2, .normalize_top_k = normalize, .experts = {{}, {}, {}}}, logits);
}

TEST(Routing, GroupsTokensByExpertAndGivesATieToTheLowerNumber) {
  const Routing routing = top_two_of_three({0, 0, std::log(2.0F), 0, 0, 0}, false);
  EXPECT_THAT(routing.offsets, ElementsAre(0, 2, 3, 4));
  EXPECT_THAT(routing.rows, ElementsAre(0, 1, 1, 0));
  EXPECT_THAT(routing.weights,
              ElementsAre(FloatEq(0.25F), FloatEq(1 / 3.0F), FloatEq(1 / 3.0F), FloatEq(0.5F)));
}

TEST(Routing, PassesANanOnToItsOwnTokenOnlyEvenIfThatExpertIsNotChosen) {
  for (const bool normalize : {false, true}) {
    const Routing routing = top_two_of_three({2, 1, NAN, 0, 0, -INFINITY}, normalize);
    EXPECT_THAT(routing.rows, ElementsAre(0, 1, 0, 1));
    EXPECT_THAT(routing.weights, ElementsAre(IsNan(), 0.5F, IsNan(), 0.5F));
  }
}

}  // namespace
}  // namespace spillway
