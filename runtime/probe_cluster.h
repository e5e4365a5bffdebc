#pragma once

#include <filesystem>
#include <vector>

#include "model/model.h"
#include "planner/cluster.h"
#include "runtime/placement_options.h"
#include "runtime/probe/allocation.h"
#include "runtime/probe/speed_cache.h"
#include "transport/transport.h"

// Finding out what the ranks have. Every rank calls these, and all get the same cluster.
namespace spillway {

struct ClusterProbe {
  Cluster cluster;
  std::vector<RankFindings> findings;    // by rank
  std::filesystem::path offload_folder;  // this rank's

  // Whether every rank multiplies bfloat16 faster than float32.
  bool prefers_bfloat16() const;
};

// Budgets and threads, without speeds.
ClusterProbe probe_cluster(Transport& transport, const PlacementOptions& options);

// Fills in the speeds of devices and, for ranks that name a file or folder to read, of disks. The
// ranks of a host measure at the same time, as they will work. A model with few bytes of `weights`
// is served by a smaller and quicker sample.
void measure_ranks(Transport& transport, ClusterProbe& probed, Precision precision,
                   const std::filesystem::path& disk, const SpeedCache& cache, Bytes weights = gib);

// Fills in the speeds of links, from one within rank 0's host and one that leaves it. Only rank 0
// learns them.
void measure_links(Transport& transport, Cluster& cluster, const SpeedCache& cache);

}  // namespace spillway
