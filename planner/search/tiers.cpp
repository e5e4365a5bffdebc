#include "planner/search/tiers.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "base/size.h"

namespace spillway {
namespace {

constexpr Bytes ample_ring = 64 * mib;

// Each page is one matmul, and a smaller one would leave much of a GPU idle. There is room for an
// unaligned start, so that rows whose size is a power of two fill it.
Bytes largest_page(const RankDevice& device) {
  return (device.is_gpu() ? 64 : 16) * mib + disk_alignment;
}

// A ring buffer has at least two pages. A page carries rows of one matrix, so a larger one would go
// part empty.
void shape_ring(WeightPlacement& placement, const RankShard& shard, Bytes ring) {
  const auto matrices = static_cast<Bytes>(shard.work.total());
  const Bytes useful =
      std::min(largest_page(shard.device), matrices / shard.matrices + 2 * disk_alignment);
  const Bytes page = std::min(ring / 4, useful) / disk_alignment * disk_alignment;
  placement.page_bytes = std::max(page, shard.min_page);
  placement.ring_pages = std::max<int>(2, std::min(ring, 2 * matrices) / placement.page_bytes);
}

class TierChooser {
 public:
  TierChooser(const PlacedPipeline& placed, const ModelGroups& groups, TierOptions options)
      : options_(options),
        groups_(groups.weight_groups),
        cluster_(placed.cluster),
        layout_(placed.layout),
        tiers_(groups_.size(), Tier::absent),
        placements_(layout_.shards.size()),
        room_(cluster_.nodes.size() + layout_.shards.size()),
        ring_held_(layout_.shards.size()) {
    for (std::size_t node = 0; node < cluster_.nodes.size(); ++node) {
      room_[node] = cluster_.nodes[node].cpu - cluster_.nodes[node].coordinator;
    }
    room_[cluster_.ranks.front().node] -= prefix_tree_bytes(placed.pipeline);
    for (int i = 0; i < std::ssize(placements_); ++i) {
      const RankShard& shard = layout_.shards[i];
      const MemoryUse fixed = memory_use(placed, shard, {});
      room(i, Tier::gpu) = shard.device.gpu_memory - fixed.on(Tier::gpu);
      room(i, Tier::cpu) -= fixed.on(Tier::cpu);
      if (shard.matrices > 0) shape_ring(placements_[i], shard, options.ring);
    }
  }

  Tiering choose() && {
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      room(shard_of(group), own_tier(device(shard_of(group)))) -= self_draft_bytes(group);
      if (groups_[group].tier) put(group, *groups_[group].tier);
    }
    fill(Tier::gpu);
    fill(Tier::cpu);
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      if (tiers_[group] == Tier::absent) put(group, Tier::disk);
    }
    settle_rings();
    return {std::move(tiers_), std::move(placements_)};
  }

 private:
  int shard_of(std::size_t group) const { return layout_.shard_of_block[groups_[group].block]; }
  const RankDevice& device(int shard) const { return layout_.shards[shard].device; }

  // Each node's memory, then each shard's GPU.
  std::size_t pool(int shard, Tier tier) const {
    return tier == Tier::gpu ? cluster_.nodes.size() + shard : device(shard).node;
  }
  Bytes& room(int shard, Tier tier) { return room_[pool(shard, tier)]; }

  Bytes self_draft_bytes(std::size_t group) const {
    return options_.self_draft ? groups_[group].self_draft_bytes : 0;
  }

  // Room for its 4-bit copy is set aside from the start, and a resident group needs no copy.
  Bytes size_on(std::size_t group, Tier tier) const {
    const bool resident = tier == own_tier(device(shard_of(group)));
    return resident ? groups_[group].resident - self_draft_bytes(group) : groups_[group].bytes;
  }

  // A matrix passes through a ring on each tier above its own.
  bool needs_ring(int shard, Tier tier) const {
    const WeightPlacement& placement = placements_[shard];
    if (tier == Tier::cpu) return placement.paged.total() > 0;
    return device(shard).is_gpu() && placement.streamed.total() > 0;
  }

  void hold_ring(int shard, Tier tier, bool held) {
    const Bytes bytes = held ? placements_[shard].ring() : 0;
    room(shard, tier) -= bytes - std::exchange(ring_held_[shard][tier], bytes);
  }

  void put(std::size_t group, Tier tier) {
    const int shard = shard_of(group);
    tiers_[group] = tier;
    placements_[shard].add(groups_[group], tier, device(shard), options_.self_draft);
    if (tier != Tier::disk) room(shard, tier) -= size_on(group, tier);
  }

  void fill(Tier tier) {
    std::vector<std::size_t> waiting;
    waiting.reserve(groups_.size());
    std::vector<Bytes> matrices(room_.size());
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      const int shard = shard_of(group);
      if (tiers_[group] != Tier::absent || (tier == Tier::gpu && !device(shard).is_gpu())) continue;
      waiting.push_back(group);
      if (groups_[group].has_matrix()) matrices[pool(shard, tier)] += size_on(group, tier);
    }
    for (int shard = 0; shard < std::ssize(placements_); ++shard) {
      hold_ring(shard, tier, needs_ring(shard, tier));
    }
    std::vector<bool> overflows(room_.size());
    for (std::size_t i = 0; i < room_.size(); ++i) overflows[i] = matrices[i] > room_[i];

    const auto may_leave = [&](std::size_t group) {
      const int shard = shard_of(group);
      if (options_.resident) return false;
      if (tier == Tier::cpu && cluster_.nodes[device(shard).node].disk == 0) return false;
      // Streaming saves nothing if the ring is as large as all that could go through it.
      return !groups_[group].has_matrix() || ring_held_[shard][tier] > 0 ||
             matrices[pool(shard, tier)] > placements_[shard].ring();
    };
    for (const std::size_t group : waiting) {
      const int shard = shard_of(group);
      if (overflows[pool(shard, tier)] && groups_[group].has_matrix() && may_leave(group)) {
        hold_ring(shard, tier, true);
      }
    }
    for (const std::size_t group : waiting) {
      if (size_on(group, tier) <= room(shard_of(group), tier) || !may_leave(group)) {
        put(group, tier);
      }
    }
  }

  // Whole groups leave some room over. Half of it deepens the rings; the rest is for the KV cache.
  void settle_rings() {
    for (int shard = 0; shard < std::ssize(placements_); ++shard) {
      WeightPlacement& placement = placements_[shard];
      if (placement.streamed.total() == 0) {
        placement.page_bytes = placement.ring_pages = 0;
      } else {
        Bytes spare = room(shard, own_tier(device(shard)));
        if (needs_ring(shard, Tier::cpu)) spare = std::min(spare, room(shard, Tier::cpu));
        const Bytes useful = std::min(std::max(ample_ring, placement.largest_streamed),
                                      2 * static_cast<Bytes>(placement.streamed.total()));
        const Bytes ring = std::min(placement.ring() + spare / 2, useful);
        if (ring > placement.ring()) shape_ring(placement, layout_.shards[shard], ring);
      }
      for (const Tier tier : {Tier::gpu, Tier::cpu})
        hold_ring(shard, tier, needs_ring(shard, tier));
    }
  }

  TierOptions options_;
  const std::vector<WeightGroup>& groups_;
  const Cluster& cluster_;
  const Layout& layout_;
  std::vector<Tier> tiers_;
  std::vector<WeightPlacement> placements_;
  std::vector<Bytes> room_;
  std::vector<Memory> ring_held_;
};

}  // namespace

Tiering choose_tiers(const PlacedPipeline& placed, const ModelGroups& groups, TierOptions options) {
  return TierChooser(placed, groups, options).choose();
}

void interleave_tiers(const ModelGroups& groups, const Layout& layout, std::vector<Tier>& tiers) {
  // Weight groups that can trade places without changing a rank's memory or work.
  std::map<std::tuple<int, Bytes, Bytes, Bytes, double, double, double, double>, std::vector<int>>
      alike;
  for (int i = 0; i < std::ssize(tiers); ++i) {
    const WeightGroup& group = groups.weight_groups[i];
    if (group.tier) continue;
    alike[{layout.shard_of_block[group.block], group.resident, group.bytes, group.self_draft_bytes,
           group.work.encoder, group.work.cross, group.work.per_token(), group.work.head}]
        .push_back(i);
  }
  for (auto& [kind, members] : alike) {
    std::ranges::sort(members, {}, [&](int i) { return groups.weight_groups[i].block; });
    std::map<Tier, int> counts;
    for (const int i : members) ++counts[tiers[i]];
    std::vector<std::pair<double, Tier>> order;
    for (const auto& [tier, count] : counts) {
      for (int n = 0; n < count; ++n) order.emplace_back((n + 0.5) / count, tier);
    }
    std::ranges::sort(order);
    for (std::size_t n = 0; n < members.size(); ++n) tiers[members[n]] = order[n].second;
  }
}

MemoryAccount::MemoryAccount(const Cluster& cluster)
    : cluster_(cluster), nodes_(cluster.nodes.size()) {
  for (Rank rank = cluster.size() - 1; rank >= 0; --rank) {
    NodeUse& node = nodes_[cluster.ranks[rank].node];
    node.rank = rank;
    node.used.cpu = cluster.node_of(rank).coordinator;
  }
}

MemoryAccount& MemoryAccount::add(const PlacedPipeline& placed) {
  nodes_[cluster_.ranks.front().node].used.cpu += prefix_tree_bytes(placed.pipeline);
  for (std::size_t i = 0; i < placed.placements.size(); ++i) {
    const RankShard& shard = placed.layout.shards[i];
    const MemoryUse use = memory_use(placed, shard, placed.placements[i]);
    if (use.on(Tier::gpu) > shard.device.gpu_memory) {
      gpus_.push_back({shard.rank, Tier::gpu, use.on(Tier::gpu), shard.device.gpu_memory});
    }
    NodeUse& node = nodes_[shard.device.node];
    node.rank = shard.rank;
    node.used.cpu += use.on(Tier::cpu);
    node.used.disk += use.on(Tier::disk);
  }
  return *this;
}

std::vector<Shortfall> MemoryAccount::shortfalls() const {
  std::vector<Shortfall> found = gpus_;
  for (const auto& [rank, used] : nodes_) {
    for (const Tier tier : {Tier::cpu, Tier::disk}) {
      const Bytes budget = cluster_.budget(rank, tier);
      if (used[tier] > budget) found.push_back({rank, tier, used[tier], budget});
    }
  }
  return found;
}

std::string describe(std::span<const Shortfall> shortfalls, const Cluster& cluster) {
  constexpr std::size_t max_shown = 8;
  std::string text;
  for (const auto& [rank, tier, needed, budget] :
       shortfalls.first(std::min(shortfalls.size(), max_shown))) {
    const std::string& node = cluster.node_of(rank).name;
    text += fmt::format("\n  {} is {} short of {}: it has {} and needs at least {} ({}={})",
                        tier == Tier::gpu ? fmt::format("rank {} on {}", rank, node) : node,
                        format_size(needed - budget),
                        tier == Tier::disk ? "disk" : fmt::format("{} memory", name_of(tier)),
                        format_size(budget), format_size(needed), name_of(tier), needed);
  }
  if (shortfalls.size() > max_shown) {
    text += fmt::format("\n  and {} more", shortfalls.size() - max_shown);
  }
  return text;
}

}  // namespace spillway
