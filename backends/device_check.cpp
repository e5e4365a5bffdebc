#include "backends/device_check.h"

#include <algorithm>
#include <chrono>

#include "backends/backends.h"
#include "backends/host_device.h"
#include "backends/selftest/kernel_selftest.h"
#include "backends/selftest/random_inputs.h"

namespace spillway {
namespace {

// The fastest of several runs of `work` on the compute queue, in seconds.
double time_quickest(Device& device, const auto& work) {
  using Clock = std::chrono::steady_clock;
  auto quickest = Clock::duration::max();
  const auto deadline = Clock::now() + std::chrono::milliseconds(30);
  for (int turn = 0; turn < 3 || Clock::now() < deadline; ++turn) {
    const auto start = Clock::now();
    work();
    device.finish(Device::Queue::compute);
    quickest = std::min(quickest, Clock::now() - start);
  }
  return std::chrono::duration<double>(quickest).count();
}

double time_matmul(Device& device, RandomInputs& random, const Matrix& weights, int rows) {
  const Matmul op{
      .input = random.matrix(device.kernels().operand_type(weights.type), rows, weights.columns),
      .weights = weights,
      .output = random.matrix(DType::float32, rows, weights.rows)};
  return time_quickest(device, [&] { device.kernels().matmul(op); });
}

double upload_speed(Device& device, Bytes bytes) {
  if (device.shares_host_memory()) return 0;
  const Buffer from = device.allocate_host(bytes);
  const Buffer to = device.allocate(bytes);
  const auto upload = [&] { device.upload(Device::Queue::compute, to.get(), from.get(), bytes); };
  return static_cast<double>(bytes) / time_quickest(device, upload);
}

}  // namespace

ComputeSpeed measure_compute(int gpu, int threads, Precision precision, Bytes memory) {
  ThreadPool pool(threads);
  const auto device = open_device(gpu, pool);
  RandomInputs random(*device, 1);
  constexpr std::int64_t inputs = 2048;
  constexpr int many_rows = 384;
  const std::int64_t outputs = std::max(64L, memory * 3 / 4 / precision.row_bytes(inputs));
  const Matrix all = random.packed(precision, outputs, inputs);
  Matrix some = all;
  some.rows = gpu < 0 ? std::min(outputs, 512L * threads) : outputs;
  return {2.0 * many_rows * inputs * static_cast<double>(some.rows) /
              time_matmul(*device, random, some, many_rows),
          static_cast<double>(all.bytes()) / time_matmul(*device, random, all, 1),
          upload_speed(*device, memory / 8)};
}

std::vector<KernelCheck> check_kernels(int gpu, int threads, DType type) {
  ThreadPool pool(threads);
  const auto tested = open_device(gpu, pool);
  HostDevice reference(make_cpu_kernels("portable", pool));
  std::vector<KernelCheck> worst = compare_kernels(*tested, reference, type, 0);
  for (std::uint32_t seed = 1; seed < 8; ++seed) {
    std::ranges::transform(
        worst, compare_kernels(*tested, reference, type, seed), worst.begin(),
        [](const KernelCheck& a, const KernelCheck& b) { return a.error < b.error ? b : a; });
  }
  return worst;
}

std::string libtorch_version() { return SPILLWAY_TORCH_VERSION; }

}  // namespace spillway
