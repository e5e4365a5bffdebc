#pragma once

#include <map>
#include <optional>
#include <string_view>

#include "planner/cluster.h"

namespace spillway {

// --max-memory. A tier left out keeps what was detected or described.
struct Budget {
  std::optional<Bytes> gpu;  // for each GPU
  std::optional<Bytes> cpu;  // for each node
  std::optional<Bytes> disk;
  std::map<int, Bytes> numbered_gpus;  // counted across the cluster; these override `gpu`
};

// "gpu=20GiB,cpu=8GiB,disk=100GB", with accelerate's "0=20GiB" and "cuda:0=20GiB" as well.
Budget parse_budget(std::string_view text);

// Refuses a GPU that the cluster does not have.
void apply_budget(const Budget& budget, Cluster& cluster);

// The number in "0" or "cuda:0".
std::optional<int> parse_gpu_number(std::string_view text);

// The rank that drives the cluster's GPU of this number. Refuses one that does not exist.
Rank rank_of_gpu(const Cluster& cluster, int number);

}  // namespace spillway
