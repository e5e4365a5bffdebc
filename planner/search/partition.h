#pragma once

#include <span>
#include <vector>

#include "planner/search/groups.h"

// Ways to cut a model between ranks: first guesses, and the small changes that improve on them.
namespace spillway {

struct Partition {
  std::vector<Rank> rank_of_group;
  int virtual_stages = 1;  // of the ring of ranks, in the encoder and again in the decoder
};

enum class PartitionRule {
  even,            // the same number of layers each, as far as they fit
  even_but_first,  // likewise, but the first rank takes only what the others cannot
  in_order,        // fill one rank after another; the last takes what is left
  by_speed,        // whether or not they fit
  by_speed_while_room,
  by_memory,
};

class Partitioner {
 public:
  // `minimum` is the smallest pipeline that will do; its cache and buffers take room from weights.
  Partitioner(const SizedModel& sized, const ModelGroups& groups, const Cluster& cluster,
              const Pipeline& minimum);

  Partition deal(PartitionRule rule, std::span<const Rank> ranks) const;

  // Changes that take work from one rank to another.
  std::vector<Partition> moves(const Partition& partition, Rank from, Rank to) const;

  // Keeps each rank's number of layers, and puts them in the order of the ring. The ring starts at
  // the embedding and takes the ranks of a host together.
  Partition in_ring_order(Partition partition) const;

 private:
  std::vector<Bytes> capacities(std::span<const Rank> ranks) const;
  std::vector<int> dealing_order(PartitionRule rule) const;

  const std::vector<BlockGroup>& block_groups_;
  const Cluster& cluster_;
  Bytes reserve_ = 0;
  Pipeline minimum_;
  std::array<std::vector<int>, 2> layers_;  // atoms that are free to move, by Section
  std::vector<int> ends_;
};

}  // namespace spillway
