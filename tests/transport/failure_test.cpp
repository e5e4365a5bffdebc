#include <gmock/gmock.h>

#include <future>

#include "transport/mpi/heartbeat.h"
#include "transport/transport.h"

namespace spillway {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

TEST(Abort, WakesEveryReceiverWithTheFirstReasonAndItsOrigin) {
  const auto ranks = local_ranks(2);
  const auto receive_on = [&](Rank rank) {
    return failure_of([&] { ranks[rank]->receive(Channel::worker); });
  };
  auto waiting = std::async(std::launch::async, receive_on, 0);
  ranks[1]->abort(Failure{"first", true});
  ranks[0]->abort("second");
  EXPECT_EQ(waiting.get(), (Failure{"rank 1 on " + host_name() + ": first", true}));
  EXPECT_EQ(receive_on(1), (Failure{"first", true}));
  EXPECT_TRUE(ranks[0]->has_message(Channel::setup));
}

TEST(Heartbeat, RankZeroWatchesAllAndOthersOnlyThoseTheyTalkTo) {
  EXPECT_THAT(Heartbeat(0, 4, 2s).beat(), ElementsAre(1, 2, 3));
  Heartbeat heartbeat(2, 64, 2s);
  heartbeat.watch(3);
  heartbeat.heard(1);
  EXPECT_THAT(heartbeat.beat(), ElementsAre(0, 1, 3));
}

TEST(Heartbeat, NamesThePeerThatStaysSilentPastTheLimit) {
  Heartbeat heartbeat(0, 3, 2s);
  for (auto waited = 0ms; waited <= 2s; waited += Heartbeat::interval) {
    EXPECT_EQ(heartbeat.silent_peer(), std::nullopt);
    heartbeat.beat();
    heartbeat.heard(1);
    heartbeat.watch(2);  // sending to a peer is no sign of its life
  }
  EXPECT_EQ(heartbeat.silent_peer(), 2);
  EXPECT_EQ(heartbeat.silence(1), 0s);
  EXPECT_GT(heartbeat.silence(2), 2s);
}

}  // namespace
}  // namespace spillway
