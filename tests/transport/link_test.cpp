// What holds over every kind of link.
#include <gmock/gmock.h>
#include <unistd.h>

#include <cstring>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include "base/error.h"
#include "ranks.h"
#include "transport/collective.h"

namespace spillway {
namespace {

using namespace std::chrono_literals;

class Link : public testing::Test {
 protected:
  static void SetUpTestSuite() { ranks() = ranks_under_test(); }
  static void TearDownTestSuite() { ranks().clear(); }
  void SetUp() override {
    if (ranks().empty()) GTEST_SKIP() << "there is no GPU, or no mpirun";
  }

  static void on_every_rank(const std::function<void(Transport&)>& body) {
    std::vector<std::jthread> threads;
    for (const auto& transport : ranks()) {
      threads.emplace_back([&] { together(*transport, [&] { body(*transport); }); });
    }
  }

 private:
  static std::vector<std::unique_ptr<Transport>>& ranks() {
    static std::vector<std::unique_ptr<Transport>> in_this_process;
    return in_this_process;
  }
};

// Every 61st byte is random, which is quick and still shows a part out of place.
constexpr std::size_t mark_stride = 61;

Payload marked(std::size_t size, unsigned seed) {
  Payload payload(size);
  for (std::size_t at = 0; at < size; at += mark_stride) {
    seed = seed * 1664525 + 1013904223;
    payload.data()[at] = static_cast<std::byte>(seed >> 24);
  }
  return payload;
}

bool same(const Payload& left, const Payload& right) {
  return left.size() == right.size() &&
         (left.empty() || std::memcmp(left.data(), right.data(), left.size()) == 0);
}

std::vector<std::size_t> mixed_sizes(Rank from) {
  std::vector<std::size_t> sizes = {0, 1, 4 * mib, 4 * mib + 1, 0, 8 * mib, 9 * mib, 5};
  std::mt19937 random(from);
  for (int i = 0; i < 100; ++i) sizes.push_back(random() % (1U << (random() % 19)));
  std::ranges::shuffle(sizes, random);
  return sizes;
}

TEST_F(Link, MessagesOfMixedSizesArriveWholeAndInOrderBetweenAllRanks) {
  on_every_rank([](Transport& transport) {
    unsigned sent = 0;
    for (const std::size_t size : mixed_sizes(transport.rank())) {
      const Payload payload = marked(size, sent++);
      for (Rank to = 0; to < transport.size(); ++to) transport.send(to, Channel::worker, payload);
    }
    std::vector<unsigned> received(transport.size());
    for (unsigned i = 0; i < sent * transport.size(); ++i) {
      const auto [from, payload] = transport.receive(Channel::worker);
      const unsigned index = received[from]++;
      EXPECT_TRUE(same(payload, marked(mixed_sizes(from).at(index), index))) << index;
    }
    EXPECT_FALSE(transport.has_message(Channel::worker));
  });
}

TEST_F(Link, ChannelsAreSeparateQueues) {
  on_every_rank([](Transport& transport) {
    if (transport.rank() == 1) {
      transport.send(0, Channel::worker, Payload(1));
      transport.send(0, Channel::coordinator, Payload(2));
    } else if (transport.rank() == 0) {
      EXPECT_EQ(transport.receive(Channel::coordinator).payload.size(), 2U);
      EXPECT_TRUE(transport.has_message(Channel::worker));
      EXPECT_EQ(transport.receive(Channel::worker).payload.size(), 1U);
    }
  });
}

TEST_F(Link, ATransferFinishesWhileItsSenderIsBusyElsewhere) {
  on_every_rank([](Transport& transport) {
    const std::filesystem::path receipt =
        testing::TempDir() + "receipt-" + broadcast(transport, std::to_string(getpid()));
    if (transport.rank() == 1) {
      transport.send(2, Channel::worker, Payload(30 * mib));
      for (int i = 0; i < 6000 && !exists(receipt); ++i) std::this_thread::sleep_for(10ms);
      EXPECT_TRUE(remove(receipt));
    } else if (transport.rank() == 2) {
      std::ofstream(receipt) << transport.receive(Channel::worker).payload.size();
    }
  });
}

TEST_F(Link, IdleRanksDoNotSpin) {
  on_every_rank([](Transport& transport) {
    const std::clock_t start = std::clock();
    if (transport.rank() == 0) std::this_thread::sleep_for(1s);
    broadcast(transport, "wake up");
    EXPECT_LT(std::clock() - start, CLOCKS_PER_SEC / 10);
  });
}

TEST_F(Link, APayloadMayPassTwoGibibytes) {
  on_every_rank([](Transport& transport) {
    constexpr std::size_t size = 2 * gib + 12345;
    const Payload tail = marked(5 * mib, 7);
    if (transport.rank() == 0) {
      Payload payload(size);
      std::memcpy(&payload[size - tail.size()], tail.data(), tail.size());
      transport.send(1, Channel::worker, std::move(payload));
    } else if (transport.rank() == 1) {
      const Payload payload = transport.receive(Channel::worker).payload;
      ASSERT_EQ(payload.size(), size);
      EXPECT_EQ(std::memcmp(&payload[size - tail.size()], tail.data(), tail.size()), 0);
    }
  });
}

TEST_F(Link, GathersInARowDoNotMix) {
  on_every_rank([](Transport& transport) {
    for (int round = 0; round < 50; ++round) {
      const auto text = [&](Rank rank) { return fmt::format("{}/{}", round, rank); };
      const auto all = gather(transport, text(transport.rank()));
      EXPECT_EQ(std::ssize(all), transport.rank() == 0 ? transport.size() : 0);
      for (Rank rank = 0; rank < std::ssize(all); ++rank) EXPECT_EQ(all[rank], text(rank));
    }
    EXPECT_EQ(broadcast(transport, std::to_string(transport.rank())), "0");
  });
}

TEST_F(Link, AnErrorOnAllRanksIsGivenOnceAndNamesNone) {
  on_every_rank([](Transport& transport) {
    EXPECT_EQ(failure_of([&] { together(transport, [] { refuse("no such model"); }); }),
              (Failure{"no such model", true}));
  });
}

TEST_F(Link, AnErrorOnSomeRanksReachesAllAndNamesThem) {
  on_every_rank([](Transport& transport) {
    const auto work = [&] {
      if (transport.rank() == 1) refuse("short shard");
      if (transport.rank() == 2) fail("disk full");
    };
    EXPECT_EQ(
        failure_of([&] { together(transport, work); }),
        Failure{fmt::format("rank 1 on {0}: short shard\nrank 2 on {0}: disk full", host_name())});
  });
}

}  // namespace
}  // namespace spillway
