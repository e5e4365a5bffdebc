// For real GPUs and simulated ones alike.
#include <gmock/gmock.h>

#include <cstdlib>
#include <cstring>
#include <numeric>

#include "backends/backends.h"
#include "backends/host_device.h"
#include "backends/selftest/kernel_selftest.h"
#include "backends/selftest/random_inputs.h"
#include "backends/selftest/sampler_selftest.h"
#include "has_gpu.h"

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
  for (const auto& gpu : assign_gpus(seen, share)) numbers.push_back(gpu ? gpu->number : -1);
  return numbers;
}

TEST(GpuAssignment, GivesEachGpuToOneRankHoweverTheyAreNumbered) {
  using testing::ElementsAre;
  EXPECT_THAT(deal({"ab", "ab", "ab", "cd", ""}, false), ElementsAre(0, 1, -1, 0, -1));
  EXPECT_THAT(deal({"a", "b", "ba", "bac"}, false), ElementsAre(0, 0, -1, 2));
  EXPECT_THAT(deal({"ab", "ab", "ab", "ab"}, true), ElementsAre(0, 1, 0, 1));
}

class OnGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (!has_gpu()) GTEST_SKIP() << "there is no GPU";
  }

  std::unique_ptr<Device> open(const char* kernels = "aten") {
    ::setenv("SPILLWAY_GPU_KERNELS", kernels, 1);
    return open_device(0, pool);
  }

  ThreadPool pool{1};
};

std::uint32_t seeds_or(std::uint32_t usual) {
  const char* given = std::getenv("SPILLWAY_TEST_SEEDS");
  return given ? std::stoul(given) : usual;
}

class GpuKernels : public OnGpu {
 protected:
  void compare_with_the_processor(const char* kernels, std::uint32_t seeds) {
    const auto gpu = open(kernels);
    HostDevice reference(make_cpu_kernels("portable", pool));
    for (const DType type : types) {
      for (std::uint32_t seed = 0; seed < seeds_or(seeds); ++seed) {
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

// Few keys leave some of the blocks that share them without any.
TEST_F(GpuKernels, ShareOutTheKeysOfALoneQuery) {
  const auto decode = [](Device& device, int keys, int window) {
    RandomInputs random(device, keys);
    constexpr int size = 24;
    const std::vector<QueryGroup> groups{{0, 1, keys - 1, 0, keys}};
    const Attend attend{.queries = random.matrix(DType::float32, 1, 2 * size),
                        .cache = {random.matrix(DType::float32, keys, 2 * size).data,
                                  DType::float32, keys, 1, size},
                        .groups = &groups,
                        .slots = random.shuffled(keys),
                        .causal = true,
                        .window = window,
                        .output = random.matrix(DType::float32, 1, 2 * size)};
    device.kernels().attend(attend);
    return random.read(attend.output);
  };
  HostDevice reference(make_cpu_kernels("portable", pool));
  const auto gpu = open("fused");
  for (const int keys : {1, 33, 190, 1500}) {
    for (const int window : {0, 100}) {
      EXPECT_THAT(decode(*gpu, keys, window),
                  testing::Pointwise(testing::FloatNear(2e-5F), decode(reference, keys, window)))
          << keys << " keys, window " << window;
    }
  }
}

// As the layers of a decoding step: one run of calls, whose keys grow by one each time.
TEST_F(GpuKernels, ReplayedAsAGraphSeeEachStepsOwnKeys) {
  const auto decode = [](Device& device) {
    RandomInputs random(device, 1);
    constexpr int width = 32;
    constexpr int steps = 6;
    const Matrix stream = random.matrix(DType::float32, 2, width);
    const Matrix weights = random.matrix(DType::float32, width, width);
    const float* const scale = random.vector(width);
    std::vector<QueryGroup> groups;
    const Attend attend{.queries = stream,
                        .cache = {random.matrix(DType::float32, 2 * steps, 2 * width).data,
                                  DType::float32, 2 * steps, 1, width},
                        .groups = &groups,
                        .slots = random.shuffled(2 * steps),
                        .causal = true,
                        .output = random.matrix(DType::float32, 2, width)};
    std::vector<float> streams;
    for (int step = 0; step < steps; ++step) {
      groups = {{0, 1, step, 0, step + 1}, {1, 1, step, steps, step + 1}};
      for (int layer = 0; layer < 4; ++layer) {
        device.kernels().attend(attend);
        device.kernels().matmul({.input = attend.output, .weights = weights, .output = stream});
        device.kernels().normalize({stream, width, Norm::Kind::rms, 1, scale, nullptr, stream});
      }
      std::ranges::copy(random.read(stream), std::back_inserter(streams));
    }
    return streams;
  };
  EXPECT_THAT(decode(*open("graphs")),
              testing::Pointwise(testing::FloatNear(1e-4F), decode(*open("fused"))));
}

TEST_F(GpuKernels, MultiplyInFloat16WhatLiesBeyondItsRange) {
  const auto matmul = [](Device& device, float scale) {
    RandomInputs random(device, 1);
    const Matrix input = random.matrix(DType::float32, 5, 64);
    const Matmul op{.input = input,
                    .weights = random.matrix(DType::float16, 40, 64),
                    .output = random.matrix(DType::float32, 5, 40)};
    device.kernels().gather({.from = input, .scale = scale, .output = input});
    device.kernels().matmul(op);
    return random.read(op.output);
  };
  HostDevice reference(make_cpu_kernels("portable", pool));
  for (const float scale : {0.F, 1e-9F, 1e9F}) {
    EXPECT_THAT(matmul(*open(), scale),
                testing::Pointwise(testing::FloatNear(scale / 200), matmul(reference, scale)));
  }
}

TEST_F(GpuKernels, ChooseTheTokensThatTheProcessorDoes) {
  const auto gpu = open();
  for (std::uint32_t seed = 0; seed < seeds_or(150); ++seed) {
    // CUDA sorts long rows in another way than short ones.
    const KernelCheck check = compare_samples(*gpu, seed, seed % 50 == 2 ? 260'000 : 3000);
    EXPECT_LE(check.error, check.tolerance) << "seed " << seed;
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

TEST_F(GpuDevice, CopiesMoreUnpinnedMemoryThanItStagesAtOnce) {
  const auto gpu = open();
  std::vector<std::int32_t> sent(5 * mib + 3);
  std::iota(sent.begin(), sent.end(), 0);
  std::vector<std::int32_t> back(sent.size());
  const Bytes bytes = 4 * std::ssize(sent);
  const Buffer memory = gpu->allocate(bytes);
  gpu->upload(compute, memory.get(), sent.data(), bytes);
  gpu->download(back.data(), memory.get(), bytes);
  gpu->finish(compute);
  EXPECT_TRUE(sent == back);
}

TEST_F(GpuDevice, NamesTheSizeThatItCannotAllocate) {
  EXPECT_THAT([&] { open()->allocate(Bytes{1} << 50); },
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("iB on the GPU")));
}

}  // namespace
}  // namespace spillway
