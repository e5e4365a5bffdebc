#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/types.h"

namespace spillway {

struct Gpu {
  int number = 0;  // among those that this process sees
  std::string name;
  std::string uuid;
  int generation = 0;  // the major number of its compute capability
  Bytes free = 0;      // 0 until `free_memory_of` has been asked

  void serialize(auto& archive) { archive(number, name, uuid, generation, free); }
};

// The NVIDIA GPUs that CUDA_VISIBLE_DEVICES leaves this process; none if there is no driver.
std::vector<Gpu> find_gpus();

// Opens the GPU, so what its context takes is not counted as free.
Bytes free_memory_of(const Gpu& gpu);

// Assigns each rank the first GPU that it sees and no earlier rank has. If all are taken, it
// computes on the CPU or, with `share`, on the least busy GPU.
std::vector<std::optional<Gpu>> assign_gpus(std::span<const std::vector<Gpu>> seen, bool share);

}  // namespace spillway
