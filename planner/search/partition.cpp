#include "planner/search/partition.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

namespace spillway {
namespace {

// What a rank has been given so far.
struct Share {
  Rank rank = 0;
  Bytes capacity = 0;
  Bytes bytes = 0;
  std::array<int, 2> layers{};  // by Section
  std::array<double, 2> work{};

  Share with(const BlockGroup& group, const Pipeline& pipeline) const {
    Share share = *this;
    share.bytes += group.bytes + group.memory.kv().total(pipeline);
    if (group.layer_of) ++share.layers[*group.layer_of];
    share.work[encoder_section] += group.work.encoder;
    share.work[decoder_section] += group.work.per_token();
    return share;
  }
};

// A block group goes to the rank whose share, with that group, has the lowest penalty.
std::array<double, 4> penalty(PartitionRule rule, const Share& share, const BlockGroup& group,
                              double position, const Cluster& cluster) {
  const Section section = group.layer_of.value_or(decoder_section);
  const double excess = std::max<Bytes>(0, share.bytes - share.capacity);
  const double full = excess > 0 ? 1 : 0;
  const double bytes = share.bytes;
  const double layers = share.layers[section];
  const double time = share.work[section] / cluster.ranks[share.rank].flops;
  switch (rule) {
    case PartitionRule::even:
      return {full, layers, 1.0 * share.layers[0] + share.layers[1], bytes};
    case PartitionRule::even_but_first:
      return {full, position == 0 && group.layer_of ? 1.0 : 0.0, layers, bytes};
    case PartitionRule::in_order:
      return {full, excess > 0 ? -position : position};
    case PartitionRule::by_speed:
      return {time, bytes};
    case PartitionRule::by_speed_while_room:
      return {excess / cluster.node_of(share.rank).disk_speed, time, bytes};
    case PartitionRule::by_memory:
      return {bytes / std::max<Bytes>(share.capacity, 1)};
  }
  return {};
}

std::vector<Share> empty_shares(const Problem& problem, std::span<const Rank> ranks,
                                const Pipeline& pipeline) {
  const Cluster& cluster = problem.cluster;
  MemoryLayout memory;
  for (const BlockGroup& group : problem.groups.block_groups) memory.include(group.memory);
  const Bytes workspace = memory.workspace_bytes(pipeline, problem.sized.precision);
  std::vector<int> sharing(cluster.nodes.size());
  for (const Rank rank : ranks) ++sharing[cluster.ranks[rank].node];
  std::vector<Share> shares;
  for (const Rank rank : ranks) {
    const RankDevice& device = cluster.ranks[rank];
    const Node& node = cluster.node_of(rank);
    const Bytes host = std::max<Bytes>(node.cpu - node.coordinator, 1) / sharing[device.node];
    shares.push_back({rank, (device.is_gpu() ? device.gpu_memory : host) - workspace});
  }
  return shares;
}

}  // namespace

Partition partition_by_rule(const Problem& problem, PartitionRule rule,
                            std::span<const Rank> ranks) {
  const std::vector<BlockGroup>& groups = problem.groups.block_groups;
  // The embedding and the head are the hardest to fit, and the decoder has first claim on memory.
  std::vector<int> order(groups.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int index) {
    if (groups[index].rank) return 0;
    if (rule == PartitionRule::in_order || !groups[index].layer_of) return 1;
    return groups[index].layer_of == decoder_section ? 2 : 3;
  });

  const Pipeline pipeline = min_pipeline(problem.sized.model, problem.workload);
  std::vector<Share> shares = empty_shares(problem, ranks, pipeline);
  Partition partition{std::vector<Rank>(groups.size())};
  for (const int index : order) {
    const BlockGroup& group = groups[index];
    Share& chosen = *std::ranges::min_element(shares, {}, [&](const Share& share) {
      return std::pair(group.rank != share.rank, penalty(rule, share.with(group, pipeline), group,
                                                         &share - shares.data(), problem.cluster));
    });
    partition.rank_of_group[index] = group.rank.value_or(chosen.rank);
    if (partition.rank_of_group[index] == chosen.rank) chosen = chosen.with(group, pipeline);
  }
  if (rule != PartitionRule::in_order) order_layers(problem, partition);
  return partition;
}

void order_layers(const Problem& problem, Partition& partition) {
  if (partition.virtual_stages == 0) return;
  const std::vector<BlockGroup>& groups = problem.groups.block_groups;
  std::vector<Rank>& ranks = partition.rank_of_group;
  const auto position = [&, first = ranks.front(), last = ranks.back()](Rank rank) {
    const auto host = [&](Rank of) { return problem.cluster.node_of(of).host; };
    return std::tuple(host(rank) != host(first), host(rank) == host(last), host(rank),
                      rank != first, rank == last);
  };
  for (const Section section : {encoder_section, decoder_section}) {
    std::vector<Rank*> layers;
    std::map<Rank, int> counts;
    for (std::size_t i = 0; i < groups.size(); ++i) {
      if (groups[i].layer_of == section && !groups[i].rank)
        ++counts[*layers.emplace_back(&ranks[i])];
    }
    std::vector<std::tuple<int, decltype(position(0)), Rank>> order;
    order.reserve(layers.size());
    for (const auto& [rank, count] : counts) {
      for (int n = 0; n < count; ++n) {
        order.emplace_back(n * partition.virtual_stages / count, position(rank), rank);
      }
    }
    std::ranges::sort(order);
    for (std::size_t n = 0; n < layers.size(); ++n) {
      *layers[n] = std::get<2>(order[(n + partition.rotation[section]) % order.size()]);
    }
  }
}

}  // namespace spillway
