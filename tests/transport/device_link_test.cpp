#include "transport/device_link.h"

#include <gtest/gtest.h>

#include <atomic>
#include <latch>

namespace spillway {
namespace {

// As a communicator, which can be freed only once no other holds the GPU.
class EntangledLink final : public DeviceLink {
 public:
  EntangledLink(std::latch& all, std::atomic<int>& closed) : all_(all), closed_(closed) {}
  ~EntangledLink() override {
    all_.arrive_and_wait();
    ++closed_;
  }

  std::int64_t begin(std::byte* /*data*/, Bytes /*bytes*/) override { return 0; }
  std::int64_t finished() override { return 0; }

 private:
  std::latch& all_;
  std::atomic<int>& closed_;
};

TEST(DeviceLinks, AreAbandonedTogetherSoThatNoneWaitsForAnother) {
  std::latch all(3);
  std::atomic<int> closed = 0;
  {
    DeviceLinks links;
    for (auto* end : {&links.to[1], &links.to[2], &links.from[1]}) {
      *end = std::make_unique<EntangledLink>(all, closed);
    }
  }
  EXPECT_EQ(closed, 3);
}

}  // namespace
}  // namespace spillway
