#pragma once

#include <span>
#include <vector>

#include "planner/search/pieces.h"

// Ways to cut a model between ranks: first guesses, and the small changes that improve on them.
namespace spillway {

struct Cuts {
  std::vector<Rank> rank_of_atom;
  int laps = 1;  // of the ring of ranks, in the encoder and again in the decoder
};

enum class Dealing {
  even,            // the same number of layers each, as far as they fit
  even_but_first,  // likewise, but the first rank takes only what the others cannot
  in_order,        // fill one rank after another; the last takes what is left
  by_speed,        // whether or not they fit
  by_speed_while_room,
  by_memory,
};

class Cutter {
 public:
  // `least` is the smallest pipeline that will do; its cache and buffers take room from weights.
  Cutter(const SizedModel& sized, const Pieces& pieces, const Cluster& cluster,
         const Pipeline& least);

  Cuts deal(Dealing dealing, std::span<const Rank> ranks) const;

  // Changes that take work from one rank to another.
  std::vector<Cuts> moves(const Cuts& cuts, Rank from, Rank to) const;

  // Keeps each rank's number of layers, and puts them in the order of the ring. The ring starts at
  // the embedding and takes the ranks of a host together.
  Cuts in_ring_order(Cuts cuts) const;

 private:
  std::vector<Bytes> capacities(std::span<const Rank> ranks) const;
  std::vector<int> dealing_order(Dealing dealing) const;

  const std::vector<Atom>& atoms_;
  const Cluster& cluster_;
  Bytes reserve_ = 0;
  int cache_slots_;
  std::array<std::vector<int>, 2> layers_;  // atoms that are free to move, by Section
  std::vector<int> ends_;
};

}  // namespace spillway
