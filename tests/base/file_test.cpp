#include "base/file.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <future>

namespace spillway {
namespace {

namespace fs = std::filesystem;

class AtomicWrite : public testing::Test {
 protected:
  AtomicWrite() { fs::create_directories(folder_); }
  ~AtomicWrite() override { fs::remove_all(folder_); }

  auto files() const { return std::distance(fs::directory_iterator(folder_), {}); }

  const fs::path folder_ = testing::TempDir() + "atomic-" + std::to_string(getpid());
};

TEST_F(AtomicWrite, WritersOfOneProcessNeverMix) {
  const std::string few(10, 'a');
  const std::string many(10'000, 'b');
  const auto write = [&](const std::string& contents) {
    for (int round = 0; round < 20; ++round) {
      write_file_atomically(folder_ / "file", contents);
      EXPECT_THAT(read_file(folder_ / "file"), testing::AnyOf(few, many));
    }
  };
  auto other = std::async(std::launch::async, write, few);
  write(many);
  other.get();
  EXPECT_EQ(files(), 1);
}

TEST_F(AtomicWrite, AFailureLeavesNoDraft) {
  fs::create_directory(folder_ / "taken");
  EXPECT_THROW(write_file_atomically(folder_ / "taken", "text"), std::runtime_error);
  EXPECT_EQ(files(), 1);
}

}  // namespace
}  // namespace spillway
