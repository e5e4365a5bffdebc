#include "planner/search/tiers.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "base/size.h"
#include "planner/caches.h"

namespace spillway {
namespace {

constexpr Bytes ample_ring = 64 * mib;

// Each page is one product, and a smaller one would leave much of a GPU idle. There is room for an
// unaligned start, so that rows whose size is a power of two fill it.
Bytes largest_page(const RankDevice& device) {
  return (device.is_gpu() ? 64 : 16) * mib + disk_alignment;
}

// At least two pages. A page carries rows of one matrix, so a larger one would go part empty.
void shape_ring(Holding& holding, const Load& load, Bytes ring) {
  const auto matrices = static_cast<Bytes>(load.work.total());
  const Bytes useful =
      std::min(largest_page(load.device), matrices / load.matrices + 2 * disk_alignment);
  const Bytes page = std::min(ring / 4, useful) / disk_alignment * disk_alignment;
  holding.page_bytes = std::max(page, load.least_page);
  holding.ring_pages = std::max<int>(2, std::min(ring, 2 * matrices) / holding.page_bytes);
}

class TierChooser {
 public:
  TierChooser(const SizedModel& sized, const Pieces& pieces, const Cluster& cluster,
              const Layout& layout, const Pipeline& pipeline, Bytes ring, bool drafts)
      : drafts_(drafts),
        parcels_(pieces.parcels),
        cluster_(cluster),
        layout_(layout),
        tiers_(parcels_.size(), Tier::absent),
        holdings_(layout.loads.size()),
        room_(cluster.nodes.size() + layout.loads.size()),
        ring_held_(layout.loads.size()) {
    for (std::size_t node = 0; node < cluster.nodes.size(); ++node) {
      room_[node] = cluster.nodes[node].cpu - cluster.nodes[node].coordinator;
    }
    room_[cluster.ranks.front().node] -= cache_table_bytes(pipeline);
    for (int i = 0; i < std::ssize(holdings_); ++i) {
      const Load& load = layout.loads[i];
      const MemoryUse fixed = memory_use(sized, layout, load, {}, pipeline);
      room(i, Tier::gpu) = load.device.gpu_memory - fixed.on(Tier::gpu);
      room(i, Tier::cpu) -= fixed.on(Tier::cpu);
      if (load.matrices > 0) shape_ring(holdings_[i], load, ring);
    }
  }

  Tiering choose() && {
    for (std::size_t parcel = 0; parcel < parcels_.size(); ++parcel) {
      room(load_of(parcel), own_tier(device(load_of(parcel)))) -= stand_in(parcel);
      if (parcels_[parcel].tier) put(parcel, *parcels_[parcel].tier);
    }
    fill(Tier::gpu);
    fill(Tier::cpu);
    for (std::size_t parcel = 0; parcel < parcels_.size(); ++parcel) {
      if (tiers_[parcel] == Tier::absent) put(parcel, Tier::disk);
    }
    settle_rings();
    return {std::move(tiers_), std::move(holdings_)};
  }

 private:
  int load_of(std::size_t parcel) const { return layout_.load_of_block[parcels_[parcel].block]; }
  const RankDevice& device(int load) const { return layout_.loads[load].device; }

  // Each node's memory, then each load's GPU.
  std::size_t pool(int load, Tier tier) const {
    return tier == Tier::gpu ? cluster_.nodes.size() + load : device(load).node;
  }
  Bytes& room(int load, Tier tier) { return room_[pool(load, tier)]; }

  Bytes stand_in(std::size_t parcel) const { return drafts_ ? parcels_[parcel].stand_in : 0; }

  // Room for its stand-in is set aside from the start, and a resident parcel needs none.
  Bytes size_on(std::size_t parcel, Tier tier) const {
    const bool resident = tier == own_tier(device(load_of(parcel)));
    return resident ? parcels_[parcel].resident - stand_in(parcel) : parcels_[parcel].bytes;
  }

  // A matrix passes through a ring on each tier above its own.
  bool needs_ring(int load, Tier tier) const {
    const Holding& holding = holdings_[load];
    if (tier == Tier::cpu) return holding.paged.total() > 0;
    return device(load).is_gpu() && holding.streamed.total() > 0;
  }

  void hold_ring(int load, Tier tier, bool held) {
    const Bytes bytes = held ? holdings_[load].ring() : 0;
    room(load, tier) -= bytes - std::exchange(ring_held_[load][tier], bytes);
  }

  void put(std::size_t parcel, Tier tier) {
    const int load = load_of(parcel);
    tiers_[parcel] = tier;
    holdings_[load].add(parcels_[parcel], tier, device(load), drafts_);
    if (tier != Tier::disk) room(load, tier) -= size_on(parcel, tier);
  }

  void fill(Tier tier) {
    std::vector<std::size_t> waiting;
    waiting.reserve(parcels_.size());
    std::vector<Bytes> matrices(room_.size());
    for (std::size_t parcel = 0; parcel < parcels_.size(); ++parcel) {
      const int load = load_of(parcel);
      if (tiers_[parcel] != Tier::absent || (tier == Tier::gpu && !device(load).is_gpu())) continue;
      waiting.push_back(parcel);
      if (parcels_[parcel].has_matrix()) matrices[pool(load, tier)] += size_on(parcel, tier);
    }
    for (int load = 0; load < std::ssize(holdings_); ++load) {
      hold_ring(load, tier, needs_ring(load, tier));
    }
    std::vector<bool> overflows(room_.size());
    for (std::size_t i = 0; i < room_.size(); ++i) overflows[i] = matrices[i] > room_[i];

    const auto may_leave = [&](std::size_t parcel) {
      const int load = load_of(parcel);
      if (tier == Tier::cpu && cluster_.nodes[device(load).node].disk == 0) return false;
      // Streaming saves nothing if the ring is as large as all that could go through it.
      return !parcels_[parcel].has_matrix() || ring_held_[load][tier] > 0 ||
             matrices[pool(load, tier)] > holdings_[load].ring();
    };
    for (const std::size_t parcel : waiting) {
      const int load = load_of(parcel);
      if (overflows[pool(load, tier)] && parcels_[parcel].has_matrix() && may_leave(parcel)) {
        hold_ring(load, tier, true);
      }
    }
    for (const std::size_t parcel : waiting) {
      if (size_on(parcel, tier) <= room(load_of(parcel), tier) || !may_leave(parcel)) {
        put(parcel, tier);
      }
    }
  }

  // Whole parcels leave some room over. Half of it deepens the rings; the rest is for the cache.
  void settle_rings() {
    for (int load = 0; load < std::ssize(holdings_); ++load) {
      Holding& holding = holdings_[load];
      if (holding.streamed.total() == 0) {
        holding.page_bytes = holding.ring_pages = 0;
      } else {
        Bytes spare = room(load, own_tier(device(load)));
        if (needs_ring(load, Tier::cpu)) spare = std::min(spare, room(load, Tier::cpu));
        const Bytes useful = std::min(std::max(ample_ring, holding.largest_streamed),
                                      2 * static_cast<Bytes>(holding.streamed.total()));
        const Bytes ring = std::min(holding.ring() + spare / 2, useful);
        if (ring > holding.ring()) shape_ring(holding, layout_.loads[load], ring);
      }
      for (const Tier tier : {Tier::gpu, Tier::cpu}) hold_ring(load, tier, needs_ring(load, tier));
    }
  }

  bool drafts_;
  const std::vector<Parcel>& parcels_;
  const Cluster& cluster_;
  const Layout& layout_;
  std::vector<Tier> tiers_;
  std::vector<Holding> holdings_;
  std::vector<Bytes> room_;
  std::vector<Memory> ring_held_;
};

}  // namespace

Tiering choose_tiers(const SizedModel& sized, const Pieces& pieces, const Cluster& cluster,
                     const Layout& layout, const Pipeline& pipeline, Bytes ring, bool drafts) {
  return TierChooser(sized, pieces, cluster, layout, pipeline, ring, drafts).choose();
}

void interleave_tiers(const Pieces& pieces, const Layout& layout, std::vector<Tier>& tiers) {
  // Parcels that can trade places without changing a rank's memory or work.
  std::map<std::tuple<int, Bytes, Bytes, Bytes, double, double, double, double>, std::vector<int>>
      alike;
  for (int i = 0; i < std::ssize(tiers); ++i) {
    const Parcel& parcel = pieces.parcels[i];
    if (parcel.tier) continue;
    alike[{layout.load_of_block[parcel.block], parcel.resident, parcel.bytes, parcel.stand_in,
           parcel.work.encoder, parcel.work.cross, parcel.work.decoder, parcel.work.head}]
        .push_back(i);
  }
  for (auto& [kind, parcels] : alike) {
    std::ranges::sort(parcels, {}, [&](int i) { return pieces.parcels[i].block; });
    std::map<Tier, int> counts;
    for (const int i : parcels) ++counts[tiers[i]];
    std::vector<std::pair<double, Tier>> order;
    for (const auto& [tier, count] : counts) {
      for (int n = 0; n < count; ++n) order.emplace_back((n + 0.5) / count, tier);
    }
    std::ranges::sort(order);
    for (std::size_t n = 0; n < parcels.size(); ++n) tiers[parcels[n]] = order[n].second;
  }
}

Ledger::Ledger(const Cluster& cluster) : cluster_(cluster), nodes_(cluster.nodes.size()) {
  for (Rank rank = cluster.size() - 1; rank >= 0; --rank) {
    NodeUse& node = nodes_[cluster.ranks[rank].node];
    node.rank = rank;
    node.used.cpu = cluster.node_of(rank).coordinator;
  }
}

void Ledger::add(Rank rank, const MemoryUse& use) {
  const RankDevice& device = cluster_.ranks[rank];
  if (use.on(Tier::gpu) > device.gpu_memory) {
    gpus_.push_back({rank, Tier::gpu, use.on(Tier::gpu), device.gpu_memory});
  }
  NodeUse& node = nodes_[device.node];
  node.rank = rank;
  node.used.cpu += use.on(Tier::cpu);
  node.used.disk += use.on(Tier::disk);
}

void Ledger::add(const SizedModel& sized, const Layout& layout, std::span<const Holding> holdings,
                 const Pipeline& pipeline) {
  nodes_[cluster_.ranks.front().node].used.cpu += cache_table_bytes(pipeline);
  for (std::size_t i = 0; i < holdings.size(); ++i) {
    add(layout.loads[i].rank, memory_use(sized, layout, layout.loads[i], holdings[i], pipeline));
  }
}

std::vector<Shortfall> Ledger::shortfalls() const {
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
  constexpr std::size_t most_shown = 8;
  std::string text;
  for (const auto& [rank, tier, needed, budget] :
       shortfalls.first(std::min(shortfalls.size(), most_shown))) {
    const std::string& node = cluster.node_of(rank).name;
    text += fmt::format("\n  {} is {} short of {}: it has {} and needs at least {} ({}={})",
                        tier == Tier::gpu ? fmt::format("rank {} on {}", rank, node) : node,
                        format_size(needed - budget),
                        tier == Tier::disk ? "disk" : fmt::format("{} memory", name_of(tier)),
                        format_size(budget), format_size(needed), name_of(tier), needed);
  }
  if (shortfalls.size() > most_shown) {
    text += fmt::format("\n  and {} more", shortfalls.size() - most_shown);
  }
  return text;
}

}  // namespace spillway
