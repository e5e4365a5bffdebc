#pragma once

#include <filesystem>
#include <vector>

#include "model/model.h"
#include "planner/cluster.h"
#include "runtime/placement_options.h"
#include "runtime/probe/allocation.h"
#include "runtime/probe/speed_cache.h"
#include "transport/transport.h"

// Probes the ranks' hardware. Every rank calls these, and all get the same cluster.
namespace spillway {

struct ClusterProbe {
  Cluster cluster;
  std::vector<RankFindings> findings;    // by rank
  std::filesystem::path offload_folder;  // this rank's

  // Whether bfloat16 matmuls are faster than float32 ones on every rank.
  bool prefers_bfloat16() const;
};

// Budgets and threads, without speeds.
ClusterProbe probe_cluster(Transport& transport, const PlacementOptions& options);

// Measures each device and, for ranks that name a file or folder to read, each disk. A host's ranks
// measure at the same time, as they will run. A model with small `weights` gets a quicker probe.
void measure_ranks(Transport& transport, ClusterProbe& probed, Precision precision,
                   const std::filesystem::path& disk, const SpeedCache& cache, Bytes weights = gib);

// Measures one link within rank 0's host and one that leaves it, and fills in all links from those.
// Only rank 0 gets the result.
void measure_links(Transport& transport, Cluster& cluster, const SpeedCache& cache);

}  // namespace spillway
