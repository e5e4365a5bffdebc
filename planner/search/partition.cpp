#include "planner/search/partition.h"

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

  void take(const BlockGroup& block_group, Bytes size) {
    bytes += size;
    if (block_group.layer_of) ++layers[*block_group.layer_of];
    work[encoder_section] += block_group.work.encoder;
    work[decoder_section] += block_group.work.per_token();
  }
};

// The rank that is least reluctant once it has taken an atom keeps it.
std::array<double, 4> reluctance(PartitionRule rule, const Hand& hand,
                                 const BlockGroup& block_group, int position,
                                 const Cluster& cluster) {
  const Section section = block_group.layer_of.value_or(decoder_section);
  const double excess = std::max<Bytes>(0, hand.bytes - hand.capacity);
  const double full = excess > 0 ? 1 : 0;
  const double bytes = hand.bytes;
  const double layers = hand.layers[section];
  const double time = hand.work[section] / cluster.ranks[hand.rank].flops;
  switch (rule) {
    case PartitionRule::even:
      return {full, layers, 1.0 * hand.layers[0] + hand.layers[1], bytes};
    case PartitionRule::even_but_first:
      return {full, position == 0 && block_group.layer_of ? 1.0 : 0.0, layers, bytes};
    case PartitionRule::in_order:
      return {full, excess > 0 ? -1.0 * position : position};
    case PartitionRule::by_speed:
      return {time, bytes};
    case PartitionRule::by_speed_while_room:
      return {excess / cluster.node_of(hand.rank).disk_speed, time, bytes};
    case PartitionRule::by_memory:
      return {bytes / std::max<Bytes>(hand.capacity, 1)};
  }
  return {};
}

}  // namespace

Partitioner::Partitioner(const SizedModel& sized, const ModelGroups& groups, const Cluster& cluster,
                         const Pipeline& minimum)
    : block_groups_(groups.block_groups), cluster_(cluster), minimum_(minimum) {
  MemoryLayout memory;
  for (const SizedBlock& block : sized.blocks) memory.include(block.memory);
  reserve_ = memory.workspace_bytes(minimum, sized.precision);
  for (int block_group = 0; block_group < std::ssize(block_groups_); ++block_group) {
    if (block_groups_[block_group].rank) continue;
    (block_groups_[block_group].layer_of ? layers_[*block_groups_[block_group].layer_of] : ends_)
        .push_back(block_group);
  }
}

std::vector<Bytes> Partitioner::capacities(std::span<const Rank> ranks) const {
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
std::vector<int> Partitioner::dealing_order(PartitionRule rule) const {
  std::vector<int> order(block_groups_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int index) {
    const BlockGroup& block_group = block_groups_[index];
    if (block_group.rank) return 0;
    if (rule == PartitionRule::in_order || !block_group.layer_of) return 1;
    return block_group.layer_of == decoder_section ? 2 : 3;
  });
  return order;
}

Partition Partitioner::deal(PartitionRule rule, std::span<const Rank> ranks) const {
  std::vector<Hand> hands;
  for (const Bytes capacity : capacities(ranks)) hands.push_back({ranks[hands.size()], capacity});
  Partition partition{std::vector<Rank>(block_groups_.size())};
  for (const int index : dealing_order(rule)) {
    const BlockGroup& block_group = block_groups_[index];
    const Bytes size = block_group.bytes + block_group.memory.kv().total(minimum_);
    Hand* chosen = nullptr;
    std::array<double, 4> minimum{};
    for (Hand& hand : hands) {
      if (block_group.rank && block_group.rank != hand.rank) continue;
      Hand after = hand;
      after.take(block_group, size);
      const auto score = reluctance(rule, after, block_group, &hand - hands.data(), cluster_);
      if (!chosen || score < minimum) std::tie(chosen, minimum) = std::pair(&hand, score);
    }
    if (chosen) chosen->take(block_group, size);
    partition.rank_of_group[index] = chosen ? chosen->rank : *block_group.rank;
  }
  return rule == PartitionRule::in_order ? partition : in_ring_order(std::move(partition));
}

std::vector<Partition> Partitioner::moves(const Partition& partition, Rank from, Rank to) const {
  std::vector<Partition> moves;
  const auto offer = [&](Partition changed) {
    if (changed.rank_of_group != partition.rank_of_group)
      moves.push_back(in_ring_order(std::move(changed)));
  };
  // Moves up to `count` of the atoms that `giver` has in `partition`.
  const auto give = [&](Partition changed, const std::vector<int>& block_groups, Rank giver,
                        Rank taker, std::int64_t count) {
    for (const int block_group : block_groups) {
      if (partition.rank_of_group[block_group] == giver && count-- > 0)
        changed.rank_of_group[block_group] = taker;
    }
    return changed;
  };
  const auto give_layers = [&](const Partition& changed, Rank giver, Rank taker,
                               std::int64_t count) {
    return give(give(changed, layers_[0], giver, taker, count), layers_[1], giver, taker, count);
  };

  const std::int64_t all = std::ssize(block_groups_);
  for (const Section section : {decoder_section, encoder_section}) {
    const Partition one = give(partition, layers_[section], from, to, 1);
    offer(one);
    offer(give(one, layers_[1 - section], to, from, 1));
    for (const int count : {2, 4, 16}) offer(give(partition, layers_[section], from, to, count));
  }
  offer(give_layers(partition, from, to, 1));
  for (const int end : ends_) {
    if (partition.rank_of_group[end] != from) continue;
    const Partition moved = give(partition, {end}, from, to, 1);
    offer(moved);
    offer(give(moved, ends_, to, from, 1));
    for (const auto& layers : layers_) {
      if (layers.empty()) continue;
      offer(give(moved, layers, from, to, 1));
      offer(give(moved, layers, to, from, 1));
      offer(give(moved, layers, to, from,
                 divide_up(block_groups_[end].bytes, block_groups_[layers[0]].bytes)));
    }
  }
  const Partition emptied = give(give_layers(partition, from, to, all), ends_, from, to, all);
  offer(emptied);
  offer(give(give_layers(emptied, to, from, all), ends_, to, from, all));
  return moves;
}

Partition Partitioner::in_ring_order(Partition partition) const {
  const Rank start = partition.rank_of_group.front();
  const Rank last = partition.rank_of_group.back();
  const auto position = [&](Rank rank) {
    const int host = cluster_.node_of(rank).host;
    return std::tuple(host != cluster_.node_of(start).host, host == cluster_.node_of(last).host,
                      host, rank != start, rank == last, rank);
  };
  for (const std::vector<int>& layers : layers_) {
    std::map<Rank, int> counts;
    for (const int block_group : layers) ++counts[partition.rank_of_group[block_group]];
    std::vector<std::pair<int, decltype(position(0))>> turns;
    turns.reserve(layers.size());
    for (const auto& [rank, count] : counts) {
      for (int n = 0; n < count; ++n)
        turns.emplace_back(n * partition.virtual_stages / count, position(rank));
    }
    std::ranges::sort(turns);
    for (std::size_t n = 0; n < layers.size(); ++n) {
      partition.rank_of_group[layers[n]] = std::get<5>(turns[n].second);
    }
  }
  return partition;
}

}  // namespace spillway
