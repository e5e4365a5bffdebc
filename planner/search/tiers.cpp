#include "planner/search/tiers.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "base/size.h"
#include "planner/kv_cache_fit.h"

namespace spillway {
namespace {

constexpr Bytes ample_ring = 64 * mib;

// Each page is one product, and a smaller one would leave much of a GPU idle. There is room for an
// unaligned start, so that rows whose size is a power of two fill it.
Bytes largest_page(const RankDevice& device) {
  return (device.is_gpu() ? 64 : 16) * mib + disk_alignment;
}

// At least two pages. A page carries rows of one matrix, so a larger one would go part empty.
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
  TierChooser(const SizedModel& sized, const ModelGroups& groups, const Cluster& cluster,
              const Layout& layout, const Pipeline& pipeline, Bytes ring, bool drafts)
      : drafts_(drafts),
        weight_groups_(groups.weight_groups),
        cluster_(cluster),
        layout_(layout),
        tiers_(weight_groups_.size(), Tier::absent),
        placements_(layout.shards.size()),
        room_(cluster.nodes.size() + layout.shards.size()),
        ring_held_(layout.shards.size()) {
    for (std::size_t node = 0; node < cluster.nodes.size(); ++node) {
      room_[node] = cluster.nodes[node].cpu - cluster.nodes[node].coordinator;
    }
    room_[cluster.ranks.front().node] -= prefix_tree_bytes(pipeline);
    for (int i = 0; i < std::ssize(placements_); ++i) {
      const RankShard& shard = layout.shards[i];
      const MemoryUse fixed = memory_use(sized, layout, shard, {}, pipeline);
      room(i, Tier::gpu) = shard.device.gpu_memory - fixed.on(Tier::gpu);
      room(i, Tier::cpu) -= fixed.on(Tier::cpu);
      if (shard.matrices > 0) shape_ring(placements_[i], shard, ring);
    }
  }

  Tiering choose() && {
    for (std::size_t weight_group = 0; weight_group < weight_groups_.size(); ++weight_group) {
      room(shard_of(weight_group), own_tier(device(shard_of(weight_group)))) -=
          self_draft_bytes(weight_group);
      if (weight_groups_[weight_group].tier) put(weight_group, *weight_groups_[weight_group].tier);
    }
    fill(Tier::gpu);
    fill(Tier::cpu);
    for (std::size_t weight_group = 0; weight_group < weight_groups_.size(); ++weight_group) {
      if (tiers_[weight_group] == Tier::absent) put(weight_group, Tier::disk);
    }
    settle_rings();
    return {std::move(tiers_), std::move(placements_)};
  }

 private:
  int shard_of(std::size_t weight_group) const {
    return layout_.shard_of_block[weight_groups_[weight_group].block];
  }
  const RankDevice& device(int shard) const { return layout_.shards[shard].device; }

  // Each node's memory, then each load's GPU.
  std::size_t pool(int shard, Tier tier) const {
    return tier == Tier::gpu ? cluster_.nodes.size() + shard : device(shard).node;
  }
  Bytes& room(int shard, Tier tier) { return room_[pool(shard, tier)]; }

  Bytes self_draft_bytes(std::size_t weight_group) const {
    return drafts_ ? weight_groups_[weight_group].self_draft_bytes : 0;
  }

  // Room for its stand-in is set aside from the start, and a resident parcel needs none.
  Bytes size_on(std::size_t weight_group, Tier tier) const {
    const bool resident = tier == own_tier(device(shard_of(weight_group)));
    return resident ? weight_groups_[weight_group].resident - self_draft_bytes(weight_group)
                    : weight_groups_[weight_group].bytes;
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

  void put(std::size_t weight_group, Tier tier) {
    const int shard = shard_of(weight_group);
    tiers_[weight_group] = tier;
    placements_[shard].add(weight_groups_[weight_group], tier, device(shard), drafts_);
    if (tier != Tier::disk) room(shard, tier) -= size_on(weight_group, tier);
  }

  void fill(Tier tier) {
    std::vector<std::size_t> waiting;
    waiting.reserve(weight_groups_.size());
    std::vector<Bytes> matrices(room_.size());
    for (std::size_t weight_group = 0; weight_group < weight_groups_.size(); ++weight_group) {
      const int shard = shard_of(weight_group);
      if (tiers_[weight_group] != Tier::absent || (tier == Tier::gpu && !device(shard).is_gpu()))
        continue;
      waiting.push_back(weight_group);
      if (weight_groups_[weight_group].has_matrix())
        matrices[pool(shard, tier)] += size_on(weight_group, tier);
    }
    for (int shard = 0; shard < std::ssize(placements_); ++shard) {
      hold_ring(shard, tier, needs_ring(shard, tier));
    }
    std::vector<bool> overflows(room_.size());
    for (std::size_t i = 0; i < room_.size(); ++i) overflows[i] = matrices[i] > room_[i];

    const auto may_leave = [&](std::size_t weight_group) {
      const int shard = shard_of(weight_group);
      if (tier == Tier::cpu && cluster_.nodes[device(shard).node].disk == 0) return false;
      // Streaming saves nothing if the ring is as large as all that could go through it.
      return !weight_groups_[weight_group].has_matrix() || ring_held_[shard][tier] > 0 ||
             matrices[pool(shard, tier)] > placements_[shard].ring();
    };
    for (const std::size_t weight_group : waiting) {
      const int shard = shard_of(weight_group);
      if (overflows[pool(shard, tier)] && weight_groups_[weight_group].has_matrix() &&
          may_leave(weight_group)) {
        hold_ring(shard, tier, true);
      }
    }
    for (const std::size_t weight_group : waiting) {
      if (size_on(weight_group, tier) <= room(shard_of(weight_group), tier) ||
          !may_leave(weight_group)) {
        put(weight_group, tier);
      }
    }
  }

  // Whole parcels leave some room over. Half of it deepens the rings; the rest is for the cache.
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

  bool drafts_;
  const std::vector<WeightGroup>& weight_groups_;
  const Cluster& cluster_;
  const Layout& layout_;
  std::vector<Tier> tiers_;
  std::vector<WeightPlacement> placements_;
  std::vector<Bytes> room_;
  std::vector<Memory> ring_held_;
};

}  // namespace

Tiering choose_tiers(const SizedModel& sized, const ModelGroups& groups, const Cluster& cluster,
                     const Layout& layout, const Pipeline& pipeline, Bytes ring, bool drafts) {
  return TierChooser(sized, groups, cluster, layout, pipeline, ring, drafts).choose();
}

void interleave_tiers(const ModelGroups& groups, const Layout& layout, std::vector<Tier>& tiers) {
  // Parcels that can trade places without changing a rank's memory or work.
  std::map<std::tuple<int, Bytes, Bytes, Bytes, double, double, double, double>, std::vector<int>>
      alike;
  for (int i = 0; i < std::ssize(tiers); ++i) {
    const WeightGroup& weight_group = groups.weight_groups[i];
    if (weight_group.tier) continue;
    alike[{layout.shard_of_block[weight_group.block], weight_group.resident, weight_group.bytes,
           weight_group.self_draft_bytes, weight_group.work.encoder, weight_group.work.cross,
           weight_group.work.per_token(), weight_group.work.head}]
        .push_back(i);
  }
  for (auto& [kind, weight_groups] : alike) {
    std::ranges::sort(weight_groups, {}, [&](int i) { return groups.weight_groups[i].block; });
    std::map<Tier, int> counts;
    for (const int i : weight_groups) ++counts[tiers[i]];
    std::vector<std::pair<double, Tier>> order;
    for (const auto& [tier, count] : counts) {
      for (int n = 0; n < count; ++n) order.emplace_back((n + 0.5) / count, tier);
    }
    std::ranges::sort(order);
    for (std::size_t n = 0; n < weight_groups.size(); ++n)
      tiers[weight_groups[n]] = order[n].second;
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

void MemoryAccount::add(Rank rank, const MemoryUse& use) {
  const RankDevice& device = cluster_.ranks[rank];
  if (use.on(Tier::gpu) > device.gpu_memory) {
    gpus_.push_back({rank, Tier::gpu, use.on(Tier::gpu), device.gpu_memory});
  }
  NodeUse& node = nodes_[device.node];
  node.rank = rank;
  node.used.cpu += use.on(Tier::cpu);
  node.used.disk += use.on(Tier::disk);
}

void MemoryAccount::add(const SizedModel& sized, const Layout& layout,
                        std::span<const WeightPlacement> placements, const Pipeline& pipeline) {
  nodes_[cluster_.ranks.front().node].used.cpu += prefix_tree_bytes(pipeline);
  for (std::size_t i = 0; i < placements.size(); ++i) {
    add(layout.shards[i].rank,
        memory_use(sized, layout, layout.shards[i], placements[i], pipeline));
  }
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
