#include <gtest/gtest.h>

#include <cmath>

#include "backends/backends.h"
#include "backends/cpu/row_math.h"
#include "backends/host_device.h"
#include "backends/selftest/kernel_selftest.h"

namespace spillway {
namespace {

TEST(TunedKernels, AgreeWithAtenOnRandomShapesInEveryInstructionSet) {
  ThreadPool one_thread(1);
  HostDevice reference(make_cpu_kernels("portable", one_thread));
  ThreadPool pool(3);
  for (const std::string& name : runnable_cpu_kernels()) {
    if (name == "portable") continue;
    HostDevice tuned(make_cpu_kernels(name, pool));
    for (const DType type : {DType::float32, DType::bfloat16, DType::float16}) {
      for (std::uint32_t seed = 0; seed < 40; ++seed) {
        for (const KernelCheck& check : compare_kernels(tuned, reference, type, seed)) {
          EXPECT_LE(check.error, check.tolerance)
              << check.kernel << " on " << name << " in " << name_of(type) << ", seed " << seed;
        }
      }
    }
  }
}

TEST(RowMath, MatchesPlainLoops) {
  std::vector<float> values(2500);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = 20 * std::sin(static_cast<float>(i));
  values[7] = -INFINITY;
  values[2001] = 21;
  EXPECT_EQ(largest(values), 21);
  EXPECT_EQ(find_at_least(values, 3, 21), 2001);
  EXPECT_EQ(find_at_least(values, 2002, 21), values.size());

  std::vector<float> terms(values.size());
  const float sum = sum_exp(values, 21, 2, terms.data());
  double expected = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double term = std::exp(static_cast<double>((values[i] - 21) * 2));
    EXPECT_NEAR(terms[i], term, term * 3e-7);
    expected += term;
  }
  EXPECT_NEAR(sum, expected, expected * 1e-6);

  values[1234] = NAN;
  EXPECT_TRUE(std::isnan(largest(values)));
}

}  // namespace
}  // namespace spillway
