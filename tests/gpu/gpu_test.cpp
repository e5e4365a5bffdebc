// For real GPUs and simulated ones alike.
#include <gmock/gmock.h>

#include <cstdlib>
#include <cstring>
#include <numeric>

#include "planner/probe/gpus.h"
#include "transport/collective.h"
#include "transport/device_link.h"
#include "worker/back_ends.h"
#include "worker/host_device.h"
#include "worker/kernel_trials.h"
#include "worker/random_inputs.h"

namespace spillway {
namespace {

constexpr auto compute = Device::Queue::compute;
constexpr auto copy = Device::Queue::copy;
constexpr std::array types = {DType::float32, DType::bfloat16, DType::float16};

std::vector<int> deal(const std::vector<std::string>& seen_by_rank, bool share) {
  std::vector<std::vector<Gpu>> seen;
  for (const std::string& letters : seen_by_rank) {
    std::vector<Gpu>& gpus = seen.emplace_back();
    for (const char uuid : letters) gpus.push_back({static_cast<int>(gpus.size()), "", {uuid}});
  }
  std::vector<int> numbers;
  for (const auto& gpu : deal_gpus(seen, share)) numbers.push_back(gpu ? gpu->number : -1);
  return numbers;
}

TEST(GpuDealing, GivesEachGpuToOneRankHoweverTheyAreNumbered) {
  using testing::ElementsAre;
  EXPECT_THAT(deal({"ab", "ab", "ab", "cd", ""}, false), ElementsAre(0, 1, -1, 0, -1));
  EXPECT_THAT(deal({"a", "b", "ba", "bac"}, false), ElementsAre(0, 0, -1, 2));
  EXPECT_THAT(deal({"ab", "ab", "ab", "ab"}, true), ElementsAre(0, 1, 0, 1));
}

class OnGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (!cuda_version().empty() && !find_gpus().empty()) return;
    ASSERT_EQ(std::getenv("SPILLWAY_TEST_GPU"), nullptr) << "a GPU was expected";
    GTEST_SKIP() << "there is no GPU";
  }

  std::unique_ptr<Device> open(const char* kernels = "aten", int gpu = 0) {
    ::setenv("SPILLWAY_GPU_KERNELS", kernels, 1);
    return open_device(gpu, pool);
  }

  ThreadPool pool{1};
};

class GpuKernels : public OnGpu {
 protected:
  void compare_with_the_processor(const char* kernels, std::uint32_t seeds) {
    if (const char* more = std::getenv("SPILLWAY_TEST_SEEDS")) seeds = std::stoul(more);
    const auto gpu = open(kernels);
    HostDevice reference(make_cpu_kernels("portable", pool));
    for (const DType type : types) {
      for (std::uint32_t seed = 0; seed < seeds; ++seed) {
        for (const KernelCheck& check : compare_kernels(*gpu, reference, type, seed)) {
          EXPECT_LE(check.error, check.tolerance)
              << check.kernel << " in " << name_of(type) << ", seed " << seed;
        }
      }
    }
  }

  // A step as the scheduler makes them: many short sequences, a few beams and a prompt.
  static std::vector<float> attend_to_many(Device& device, DType type, bool causal, int seed) {
    RandomInputs random(device, seed + 1);
    std::vector<QueryGroup> groups;
    int rows = 0;
    int slots = 0;
    for (int group = 0; group < 40; ++group) {
      const int keys = random.between(1, 70);
      const int queries = random.between(1, std::min(keys, group % 8 == 0 ? 70 : 3));
      groups.push_back({rows, queries, keys - queries, slots, keys});
      rows += queries;
      slots += keys;
    }
    constexpr int size = 16;
    const Attend attend{
        .queries = random.matrix(DType::float32, rows, 6 * size).column_range(0, 4 * size),
        .cache = {random.matrix(type, slots, 4 * size).data, type, slots, 2, size},
        .groups = &groups,
        .slots = random.shuffled(slots),
        .causal = causal,
        .window = causal && seed % 2 ? 9 : 0,
        .output = random.matrix(device.kernels().operand_type(type), rows, 4 * size)};
    device.kernels().attend(attend);
    return random.read(attend.output);
  }
};

TEST_F(GpuKernels, OfAtenAgreeWithTheProcessor) { compare_with_the_processor("aten", 30); }

TEST_F(GpuKernels, WrittenByHandAgreeWithTheProcessor) { compare_with_the_processor("fused", 16); }

TEST_F(GpuKernels, AttendForManySequencesAtOnceAndForOneStepAfterAnother) {
  HostDevice reference(make_cpu_kernels("portable", pool));
  for (const char* kernels : {"aten", "fused"}) {
    const auto gpu = open(kernels);
    for (const DType type : {DType::float32, DType::bfloat16}) {
      const float tolerance = type == DType::float32 ? 2e-5F : 4.0F / 256;
      for (int seed = 0; seed < 2; ++seed) {
        for (const bool causal : {false, true}) {
          EXPECT_THAT(attend_to_many(*gpu, type, causal, seed),
                      testing::Pointwise(testing::FloatNear(tolerance),
                                         attend_to_many(reference, type, causal, seed)))
              << kernels << " in " << name_of(type) << ", seed " << seed << ", causal " << causal;
        }
      }
    }
  }
}

using GpuDevice = OnGpu;

TEST_F(GpuDevice, OrdersItsQueuesByEvents) {
  const auto gpu = open();
  constexpr Bytes bytes = 32 * mib;
  const Buffer sent = gpu->allocate_host(bytes);
  const Buffer back = gpu->allocate_host(bytes);
  const Buffer memory = gpu->allocate(bytes);
  for (int turn = 1; turn < 4; ++turn) {
    std::memset(sent.get(), turn, bytes);
    gpu->upload(copy, memory.get(), sent.get(), bytes);
    gpu->wait(compute, gpu->record(copy));
    gpu->download(back.get(), memory.get(), bytes);
    gpu->finish(compute);
    EXPECT_EQ(std::memcmp(sent.get(), back.get(), bytes), 0);
  }
}

TEST_F(GpuDevice, NamesTheSizeThatItCannotAllocate) {
  EXPECT_THAT([&] { open()->allocate(Bytes{1} << 50); },
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("iB on the GPU")));
}

using GpuLink = OnGpu;

// Under mpirun. Each rank sends everything before it receives anything.
TEST_F(GpuLink, CarriesTransfersOfMixedSizesInOrderAndBothWaysAtOnce) {
  const auto transport = connect_ranks();
  ASSERT_EQ(transport->size(), 2);
  const Rank other = 1 - transport->rank();
  // NCCL lets two ranks share a GPU only if it takes them to be on different hosts.
  if (find_gpus().size() == 1) ::setenv("NCCL_HOSTID", std::to_string(other).c_str(), 1);
  ::setenv("SPILLWAY_LINK", "nccl", 1);
  const auto gpu = open("aten", transport->rank() % static_cast<int>(find_gpus().size()));

  const std::vector<Bytes> sizes = {4, 3 * mib + 4, 400, 16 * mib, 8, 70 * kib};
  const Bytes total = std::reduce(sizes.begin(), sizes.end());
  const auto numbers_of = [&](Rank rank) {
    std::vector<std::int32_t> numbers(total / 4);
    std::iota(numbers.begin(), numbers.end(), rank << 28);
    return numbers;
  };
  std::vector<std::int32_t> numbers = numbers_of(transport->rank());
  const Buffer out = gpu->allocate(total);
  const Buffer in = gpu->allocate(total);
  gpu->upload(compute, out.get(), numbers.data(), total);
  gpu->finish(compute);

  const DeviceLinks links = link_devices(*transport, {{0, 1}, {1, 0}}, gpu->network());
  const auto begin_all = [&](DeviceLink& link, std::byte* data) {
    std::int64_t last = 0;
    for (const Bytes size : sizes) last = link.begin(std::exchange(data, data + size), size);
    return [&link, last] { return link.finished() == last; };
  };
  const auto sent = begin_all(*links.to.at(other), out.get());
  await_link(begin_all(*links.from.at(other), in.get()), "receiving");
  await_link(sent, "sending");
  gpu->download(numbers.data(), in.get(), total);
  gpu->finish(compute);
  EXPECT_TRUE(numbers == numbers_of(other));
  together(*transport, [] {});
}

}  // namespace
}  // namespace spillway
