#include "base/path_lock.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <vector>

#include "base/error.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::ThrowsMessage;

class PathLocks : public testing::Test {
 protected:
  PathLocks() { fs::create_directories(folder_); }
  ~PathLocks() override { fs::remove_all(folder_); }

  void take() const { const PathLock lock(path_, "busy"); }

  const fs::path folder_ = testing::TempDir() + "lock-" + std::to_string(getpid());
  const fs::path path_ = folder_ / "lock";
};

TEST_F(PathLocks, HaveOneHolderAtATimeAndLeaveNothing) {
  std::atomic<int> holders = 0;
  std::atomic<int> turns = 0;
  const auto contend = [&] {
    while (turns < 20) {
      try {
        const PathLock lock(path_, "busy");
        EXPECT_EQ(++holders, 1);
        std::this_thread::sleep_for(1ms);
        --holders;
        ++turns;
      } catch (const Refusal& refusal) {
        ASSERT_THAT(refusal.what(), HasSubstr("busy"));
      }
    }
  };
  std::vector<std::jthread> threads(4);
  for (auto& thread : threads) thread = std::jthread(contend);
  threads.clear();
  EXPECT_TRUE(fs::is_empty(folder_));
}

TEST_F(PathLocks, AreNotHeldInACopyOfTheirFolder) {
  const PathLock original(folder_ / "original", "busy");
  fs::copy(folder_ / "original", path_);
  EXPECT_NO_THROW(take());
}

TEST_F(PathLocks, AreHeldByAHeartbeatFromAnotherHost) {
  fs::create_directory(path_);
  const fs::path claim = path_ / "7 boot scope device birch 0";
  write_file(claim, "");
  const std::jthread holder([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(50ms)) {
      fs::last_write_time(claim, fs::last_write_time(claim) - 1s);
    }
  });
  EXPECT_THAT([&] { take(); }, ThrowsMessage<Refusal>(HasSubstr("busy (process 7 on birch")));
}

TEST_F(PathLocks, TellTheirHolderOfALoss) {
  const PathLock lock(path_, "busy");
  lock.check();
  fs::remove_all(path_);
  EXPECT_THAT([&] { lock.check(); }, ThrowsMessage<std::runtime_error>(HasSubstr("lost the lock")));
}

}  // namespace
}  // namespace spillway
