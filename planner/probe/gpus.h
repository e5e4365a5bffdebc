#pragma once

#include <string>
#include <vector>

#include "base/types.h"

namespace spillway {

struct Gpu {
  std::string name;
  Bytes total = 0;
  Bytes free = 0;
};

// The host's NVIDIA GPUs, from the driver's management library; none if there is no driver.
std::vector<Gpu> find_gpus();

}  // namespace spillway
