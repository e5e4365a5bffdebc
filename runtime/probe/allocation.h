#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "planner/cluster.h"
#include "runtime/probe/gpus.h"
#include "runtime/probe/limits.h"

namespace spillway {

// One rank's hardware and limits, and the budgets on its command line.
struct RankFindings {
  std::string host;
  std::vector<MemoryLimit> limits;
  std::vector<int> cores;
  std::optional<int> core_quota;
  Bytes disk_room = 0;
  std::optional<Gpu> gpu;
  std::string kernels;

  std::optional<Bytes> cpu_budget;
  std::optional<Bytes> disk_budget;
  int threads = 0;  // 0 means its share of the allowed cores

  void serialize(auto& archive) {
    archive(host, limits, cores, core_quota, disk_room, gpu, kernels, cpu_budget, disk_budget,
            threads);
  }
};

// Drops each `cpu_budget` that exceeds what its host's enforced limits leave, so that those limits
// apply instead. Returns whether it dropped any.
bool drop_unreachable_budgets(std::span<RankFindings> ranks);

// Works out who shares which memory and cores. Speeds are left to be measured.
Cluster assemble_cluster(std::span<const RankFindings> ranks);

}  // namespace spillway
