#pragma once

#include <gtest/gtest.h>

#include <cstdlib>

#include "backends/device_check.h"
#include "runtime/probe/gpus.h"

namespace spillway {

// Under SPILLWAY_TEST_GPU, having none fails the test as well.
inline bool has_gpu() {
  if (!cuda_version().empty() && !find_gpus().empty()) return true;
  EXPECT_EQ(std::getenv("SPILLWAY_TEST_GPU"), nullptr) << "a GPU was expected";
  return false;
}

}  // namespace spillway
