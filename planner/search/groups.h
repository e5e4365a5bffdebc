#pragma once

#include <optional>
#include <string>
#include <vector>

#include "planner/device_map.h"
#include "planner/rank_shard.h"

// The units that the planner moves. Tied weights, no-split classes and a device map decide them.
namespace spillway {

// Blocks that go to one rank together.
struct BlockGroup {
  std::vector<int> blocks;
  std::optional<Section> layer_of;  // empty outside the layers, as for an embedding or the head
  std::optional<Rank> rank;         // if a device map demands one
  Bytes bytes = 0;
  MemoryLayout memory;
  MatmulBytes work;
};

struct ModelGroups {
  std::vector<BlockGroup> block_groups;    // in order of execution
  std::vector<WeightGroup> weight_groups;  // those most worth keeping resident first

  Bytes bytes() const;
  std::vector<Rank> by_block(std::span<const Rank> rank_of_group) const;
};

// `no_split` defaults to the family's layer classes, which give way to `places`; classes that the
// user names do not. `places` is empty without a device map.
ModelGroups group_model(const SizedModel& sized, const std::vector<std::string>& no_split,
                        const std::vector<Place>& places);

}  // namespace spillway
