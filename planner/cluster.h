#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/types.h"
#include "program/plan.h"

// The machines to plan for, probed or described. Speeds are in bytes or operations per second.
namespace spillway {

// Ranks that share a budget: a whole host, or the part of one that lies under one memory limit.
struct Node {
  std::string name;
  int host = 0;  // the first node on the same machine, whose disk this one shares
  Bytes cpu = 0;
  Bytes disk = 0;
  std::string cpu_source;  // where the budget comes from, in words
  int cores = 1;
  double disk_speed = 2e9;
  Bytes coordinator = 0;  // of `cpu`, on rank 0's node: the tokenizer, requests and replies
  // A cluster file gave these, so they do not follow the number of cores.
  bool fixed_flops = false;
  bool fixed_memory_speed = false;
};

// What one rank computes with.
struct RankDevice {
  int node = 0;
  int gpu = -1;  // among the node's, or -1 for the CPU
  Bytes gpu_memory = 0;
  int threads = 1;      // while every rank of the node works; the speeds are for these
  int max_threads = 1;  // with the cores of idle ranks
  double flops = 0;
  double memory_speed = 0;
  double upload_speed = 0;  // from host memory to the GPU

  bool is_gpu() const { return gpu >= 0; }
  // Rows at which a matmul takes as long as reading its weights.
  double balanced_rows(Precision precision) const;
  // The same device on another number of threads, and no more than those.
  RankDevice with_threads(int count) const;
  bool operator==(const RankDevice&) const = default;
};

struct Link {
  double speed = 0;
  double latency = 0;  // seconds
};

struct Cluster {
  std::vector<Node> nodes;
  std::vector<RankDevice> ranks;
  Link local{5e9, 50e-6};  // between ranks of one host
  Link network{1.25e9, 150e-6};
  bool was_busy = false;  // other programs were running while its speeds were measured

  int size() const { return static_cast<int>(ranks.size()); }
  const Node& node_of(Rank rank) const { return nodes[ranks[rank].node]; }
  const Link& link(Rank from, Rank to) const {
    return node_of(from).host == node_of(to).host ? local : network;
  }
  Bytes budget(Rank rank, Tier tier) const;
  // The memory of all GPUs or, if there are none, of all nodes.
  Bytes device_memory() const;
  // The ranks that drive a GPU. A bare GPU number is an index into this.
  std::vector<Rank> gpu_ranks() const;
};

// Reads a --cluster file. Speeds that it leaves out are those of common hardware.
Cluster describe_cluster(const Json& description);

// Gives every node twice its cores, as doubling "cores" in a cluster file would.
void double_cores(Cluster& cluster);

// The cluster as seen by these ranks alone, with their share of each node's budgets and disk.
Cluster part_of(const Cluster& cluster, std::span<const Rank> ranks);

// Whether a plan for one is as good a plan for the other.
bool equivalent(const Cluster& one, const Cluster& other);

const char* name_of(Tier tier);

}  // namespace spillway
