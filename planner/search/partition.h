#pragma once

#include <array>
#include <span>
#include <vector>

#include "planner/search/sizing.h"

// Assignments of block groups to ranks.
namespace spillway {

struct Partition {
  std::vector<Rank> rank_of_group;
  // How `order_layers` arranges the layers: how often they go round the ranks, and by how many
  // places each Section is then rotated. With 0 virtual stages they stay as they are.
  int virtual_stages = 1;
  std::array<int, 2> rotation{};
};

enum class PartitionRule {
  even,            // the same number of layers on each rank, as far as they fit
  even_but_first,  // likewise, but the first rank takes only what the others cannot
  in_order,        // fills one rank after another; the last takes what is left
  by_speed,        // in proportion to speed, whether or not the layers fit
  by_speed_while_room,
  by_memory,
};

// Shares the model among `ranks` by a rule of thumb, from rough sizes.
Partition partition_by_rule(const Problem& problem, PartitionRule rule,
                            std::span<const Rank> ranks);

// Keeps each rank's number of layers, and puts them in pipeline order. That order starts at the
// embedding's rank, ends at the head's, and keeps the ranks of a host adjacent.
void order_layers(const Problem& problem, Partition& partition);

}  // namespace spillway
