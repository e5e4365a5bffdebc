#include "planner/search/cuts.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

namespace spillway {
namespace {

// What a rank has been dealt so far.
struct Hand {
  Rank rank = 0;
  Bytes capacity = 0;
  Bytes bytes = 0;
  std::array<int, 2> layers{};
  std::array<double, 2> work{};

  void take(const Atom& atom, Bytes size) {
    bytes += size;
    if (atom.layer_of) ++layers[*atom.layer_of];
    work[encoder_section] += atom.work.encoder;
    work[decoder_section] += atom.work.decoder + atom.work.head;
  }
};

// The rank that is least reluctant once it has taken an atom keeps it.
std::array<double, 4> reluctance(Dealing dealing, const Hand& hand, const Atom& atom, int position,
                                 const Cluster& cluster) {
  const Section section = atom.layer_of.value_or(decoder_section);
  const double excess = std::max<Bytes>(0, hand.bytes - hand.capacity);
  const double full = excess > 0 ? 1 : 0;
  const double bytes = hand.bytes;
  const double layers = hand.layers[section];
  const double time = hand.work[section] / cluster.ranks[hand.rank].flops;
  switch (dealing) {
    case Dealing::even:
      return {full, layers, 1.0 * hand.layers[0] + hand.layers[1], bytes};
    case Dealing::even_but_first:
      return {full, position == 0 && atom.layer_of ? 1.0 : 0.0, layers, bytes};
    case Dealing::in_order:
      return {full, excess > 0 ? -1.0 * position : position};
    case Dealing::by_speed:
      return {time, bytes};
    case Dealing::by_speed_while_room:
      return {excess / cluster.node_of(hand.rank).disk_speed, time, bytes};
    case Dealing::by_memory:
      return {bytes / std::max<Bytes>(hand.capacity, 1)};
  }
  return {};
}

}  // namespace

Cutter::Cutter(const SizedModel& sized, const Pieces& pieces, const Cluster& cluster,
               const Pipeline& least)
    : atoms_(pieces.atoms), cluster_(cluster), cache_slots_(least.cache_slots) {
  Workspace workspace;
  for (const Block& block : sized.model.blocks) workspace.include(sized.model, block);
  reserve_ = workspace.bytes(least, sized.precision);
  for (int atom = 0; atom < std::ssize(atoms_); ++atom) {
    if (atoms_[atom].rank) continue;
    (atoms_[atom].layer_of ? layers_[*atoms_[atom].layer_of] : ends_).push_back(atom);
  }
}

std::vector<Bytes> Cutter::capacities(std::span<const Rank> ranks) const {
  std::vector<int> sharing(cluster_.nodes.size());
  for (const Rank rank : ranks) ++sharing[cluster_.ranks[rank].node];
  std::vector<Bytes> capacities;
  for (const Rank rank : ranks) {
    const RankDevice& device = cluster_.ranks[rank];
    const Node& node = cluster_.node_of(rank);
    const Bytes share = std::max<Bytes>(node.cpu - node.coordinator, 1) / sharing[device.node];
    capacities.push_back((device.is_gpu() ? device.gpu_memory : share) - reserve_);
  }
  return capacities;
}

// The ends are the hardest to fit, and the decoder has the first claim on memory.
std::vector<int> Cutter::dealing_order(Dealing dealing) const {
  std::vector<int> order(atoms_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int index) {
    const Atom& atom = atoms_[index];
    if (atom.rank) return 0;
    if (dealing == Dealing::in_order || !atom.layer_of) return 1;
    return atom.layer_of == decoder_section ? 2 : 3;
  });
  return order;
}

Cuts Cutter::deal(Dealing dealing, std::span<const Rank> ranks) const {
  std::vector<Hand> hands;
  for (const Bytes capacity : capacities(ranks)) hands.push_back({ranks[hands.size()], capacity});
  Cuts cuts{std::vector<Rank>(atoms_.size())};
  for (const int index : dealing_order(dealing)) {
    const Atom& atom = atoms_[index];
    const Bytes size = atom.bytes + atom.slot * cache_slots_;
    Hand* chosen = nullptr;
    std::array<double, 4> least{};
    for (Hand& hand : hands) {
      if (atom.rank && atom.rank != hand.rank) continue;
      Hand after = hand;
      after.take(atom, size);
      const auto score = reluctance(dealing, after, atom, &hand - hands.data(), cluster_);
      if (!chosen || score < least) std::tie(chosen, least) = std::pair(&hand, score);
    }
    if (chosen) chosen->take(atom, size);
    cuts.rank_of_atom[index] = chosen ? chosen->rank : *atom.rank;
  }
  return dealing == Dealing::in_order ? cuts : in_ring_order(std::move(cuts));
}

std::vector<Cuts> Cutter::moves(const Cuts& cuts, Rank from, Rank to) const {
  std::vector<Cuts> moves;
  const auto offer = [&](Cuts changed) {
    if (changed.rank_of_atom != cuts.rank_of_atom)
      moves.push_back(in_ring_order(std::move(changed)));
  };
  // Moves up to `count` of the atoms that `giver` has in `cuts`.
  const auto give = [&](Cuts changed, const std::vector<int>& atoms, Rank giver, Rank taker,
                        std::int64_t count) {
    for (const int atom : atoms) {
      if (cuts.rank_of_atom[atom] == giver && count-- > 0) changed.rank_of_atom[atom] = taker;
    }
    return changed;
  };
  const auto give_layers = [&](const Cuts& changed, Rank giver, Rank taker, std::int64_t count) {
    return give(give(changed, layers_[0], giver, taker, count), layers_[1], giver, taker, count);
  };

  const std::int64_t all = std::ssize(atoms_);
  for (const Section section : {decoder_section, encoder_section}) {
    const Cuts one = give(cuts, layers_[section], from, to, 1);
    offer(one);
    offer(give(one, layers_[1 - section], to, from, 1));
    for (const int count : {2, 4, 16}) offer(give(cuts, layers_[section], from, to, count));
  }
  offer(give_layers(cuts, from, to, 1));
  for (const int end : ends_) {
    if (cuts.rank_of_atom[end] != from) continue;
    const Cuts moved = give(cuts, {end}, from, to, 1);
    offer(moved);
    offer(give(moved, ends_, to, from, 1));
    for (const auto& layers : layers_) {
      if (layers.empty()) continue;
      offer(give(moved, layers, from, to, 1));
      offer(give(moved, layers, to, from, 1));
      offer(give(moved, layers, to, from, divide_up(atoms_[end].bytes, atoms_[layers[0]].bytes)));
    }
  }
  const Cuts emptied = give(give_layers(cuts, from, to, all), ends_, from, to, all);
  offer(emptied);
  offer(give(give_layers(emptied, to, from, all), ends_, to, from, all));
  return moves;
}

Cuts Cutter::in_ring_order(Cuts cuts) const {
  const Rank start = cuts.rank_of_atom.front();
  const Rank last = cuts.rank_of_atom.back();
  const auto position = [&](Rank rank) {
    const int host = cluster_.node_of(rank).host;
    return std::tuple(host != cluster_.node_of(start).host, host == cluster_.node_of(last).host,
                      host, rank != start, rank == last, rank);
  };
  for (const std::vector<int>& layers : layers_) {
    std::map<Rank, int> counts;
    for (const int atom : layers) ++counts[cuts.rank_of_atom[atom]];
    std::vector<std::pair<int, decltype(position(0))>> turns;
    turns.reserve(layers.size());
    for (const auto& [rank, count] : counts) {
      for (int n = 0; n < count; ++n) turns.emplace_back(n * cuts.laps / count, position(rank));
    }
    std::ranges::sort(turns);
    for (std::size_t n = 0; n < layers.size(); ++n) {
      cuts.rank_of_atom[layers[n]] = std::get<5>(turns[n].second);
    }
  }
  return cuts;
}

}  // namespace spillway
