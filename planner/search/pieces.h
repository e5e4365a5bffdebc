#pragma once

#include <optional>
#include <string>
#include <vector>

#include "planner/device_map.h"
#include "planner/load.h"

// What ties, no-split classes and a device map leave for the planner to move.
namespace spillway {

// Blocks that go to one rank together.
struct Atom {
  std::vector<int> blocks;
  std::optional<Section> layer_of;  // unless it is an end of the model, such as an embedding
  std::optional<Rank> rank;         // if a device map demands one
  Bytes bytes = 0;
  Bytes slot = 0;
  Work work;
};

struct Pieces {
  std::vector<Atom> atoms;      // in order of execution
  std::vector<Parcel> parcels;  // those most worth keeping resident first

  std::vector<Rank> by_block(std::span<const Rank> rank_of_atom) const;
};

// `no_split` defaults to the family's layer classes, which give way to `places`; classes that the
// user names do not. `places` is empty without a device map.
Pieces cut_into_pieces(const SizedModel& sized, const std::vector<std::string>& no_split,
                       const std::vector<Place>& places);

}  // namespace spillway
