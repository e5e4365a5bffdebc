#include "planner/search/packing.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <tuple>

#include "planner/kv_cache_fit.h"

namespace spillway {
namespace {

constexpr std::int64_t max_work = 100'000'000;  // pairs of mixes, over all devices
constexpr Bytes endless = Bytes{1} << 60;

// Atoms that take the same memory. The most numerous kind is last.
std::vector<std::vector<int>> kinds_of_atoms(const Problem& problem) {
  std::map<std::tuple<Bytes, Bytes, std::size_t, std::optional<Section>>, std::vector<int>> alike;
  for (int index = 0; index < std::ssize(problem.groups.block_groups); ++index) {
    const BlockGroup& block_group = problem.groups.block_groups[index];
    if (block_group.rank) continue;
    Bytes bytes = 0;
    for (const int block : block_group.blocks) {
      for (const WeightId id : problem.sized.blocks[block].weights) {
        bytes += problem.sized.singles[id].resident;
      }
    }
    alike[{bytes,
           block_group.memory.kv().total(min_pipeline(problem.sized.model, problem.workload)),
           block_group.blocks.size(), block_group.layer_of}]
        .push_back(index);
  }
  std::vector<std::vector<int>> kinds;
  kinds.reserve(alike.size());
  for (auto& [key, block_groups] : alike) kinds.push_back(std::move(block_groups));
  std::ranges::stable_sort(kinds, {}, &std::vector<int>::size);
  return kinds;
}

// Every GPU, and the ranks that a map names. Processor ranks of one node share their memory, so
// one of them can hold all that several can.
std::vector<Rank> devices_to_fill(const Problem& problem) {
  std::set<Rank> ranks;
  std::set<int> nodes;
  for (const BlockGroup& block_group : problem.groups.block_groups) {
    if (!block_group.rank) continue;
    ranks.insert(*block_group.rank);
    nodes.insert(problem.cluster.ranks[*block_group.rank].node);
  }
  for (Rank rank = 0; rank < problem.cluster.size(); ++rank) {
    const RankDevice& device = problem.cluster.ranks[rank];
    if (device.is_gpu() || nodes.insert(device.node).second) ranks.insert(rank);
  }
  return {ranks.begin(), ranks.end()};
}

// A "mix" is a count of each kind but the last, numbered in mixed radix so that mixes add as their
// numbers do. The last kind fills what room a mix leaves.
class Packer {
 public:
  Packer(const Problem& problem, HostShare share)
      : problem_(problem),
        share_(share),
        kinds_(kinds_of_atoms(problem)),
        devices_(devices_to_fill(problem)) {}

  std::optional<Partition> pack() {
    if (kinds_.empty() || devices_.size() < 2 || !list_mixes()) return std::nullopt;
    std::vector<Steps> history = {Steps(mixes_.size())};
    history[0][0].fillers = 0;
    for (const Rank rank : devices_) {
      history.push_back(advance(history.back(), room_of(rank)));
      if (history.back().back().fillers >= std::ssize(kinds_.back())) return retrace(history);
    }
    return std::nullopt;
  }

 private:
  // The most fillers placed along with some mix, or -1, and the last device's part of that mix.
  struct Step {
    int fillers = -1;
    int mix = 0;
  };
  using Steps = std::vector<Step>;  // by the mix placed so far

  bool list_mixes() {
    mixes_ = {{}};
    for (std::size_t kind = 0; kind + 1 < kinds_.size(); ++kind) {
      const std::int64_t count = std::ssize(mixes_) * (std::ssize(kinds_[kind]) + 1);
      if (count * count * std::ssize(devices_) > max_work) return false;
      std::vector<std::vector<int>> longer;
      for (int block_groups = 0; block_groups <= std::ssize(kinds_[kind]); ++block_groups) {
        for (const std::vector<int>& mix : mixes_) longer.emplace_back(mix).push_back(block_groups);
      }
      mixes_ = std::move(longer);
    }
    return true;
  }

  // The device as rank 0, beside a rank 1 that can hold anything.
  Cluster alone(Rank rank) const {
    Cluster pair = part_of(problem_.cluster, std::span(&rank, 1));
    if (share_ != HostShare::equal || !pair.ranks[0].is_gpu()) {
      pair.nodes[0].cpu = problem_.cluster.node_of(rank).cpu;
      pair.nodes[0].coordinator = problem_.cluster.node_of(rank).coordinator;
      pair.nodes[0].disk = problem_.cluster.node_of(rank).disk;
    }
    // Only the real rank 0's node pays for the coordinator's table.
    if (problem_.cluster.ranks[rank].node != problem_.cluster.ranks.front().node) {
      pair.nodes[0].cpu += prefix_tree_bytes(min_pipeline(problem_.sized.model, problem_.workload));
    }
    pair.nodes.push_back({.host = 1, .cpu = endless, .disk = endless});
    RankDevice& other = pair.ranks.emplace_back(pair.ranks[0]);
    other.node = 1;
    other.gpu = 0;
    other.gpu_memory = endless;
    return pair;
  }

  bool fits(const Cluster& pair, Rank rank, const std::vector<int>& mix, int fillers) const {
    std::vector<Rank> ranks;
    ranks.reserve(problem_.groups.block_groups.size());
    for (const BlockGroup& block_group : problem_.groups.block_groups)
      ranks.push_back(block_group.rank == rank ? 0 : 1);
    for (std::size_t kind = 0; kind < kinds_.size(); ++kind) {
      for (int n = 0; n < (kind < mix.size() ? mix[kind] : fillers); ++n)
        ranks[kinds_[kind][n]] = 0;
    }
    const Problem part{problem_.sized, problem_.groups, pair, problem_.workload};
    const Layout layout = lay_out(part.sized, pair, part.groups.by_block(ranks));
    const Trial trial = Sizer(part, layout).smallest();
    const Memory& held = trial.tiering.placements[0].weights;
    const bool forbidden =
        share_ == HostShare::none && pair.ranks[0].is_gpu() && held.cpu + held.disk > 0;
    return trial.cost.missing == 0 && !forbidden;
  }

  // For each mix, how many fillers fit beside it on this device; -1 if it does not fit itself.
  const std::vector<int>& room_of(Rank rank) {
    const Cluster pair = alone(rank);
    const bool is_named =
        std::ranges::count(problem_.groups.block_groups, rank, &BlockGroup::rank) > 0;
    const auto [entry, is_new] =
        rooms_.try_emplace({is_named ? rank : -1, pair.ranks[0].gpu_memory,
                            pair.nodes[0].cpu - pair.nodes[0].coordinator, pair.nodes[0].disk});
    for (std::size_t mix = 0; is_new && mix < mixes_.size(); ++mix) {
      const auto counts = std::views::iota(0, static_cast<int>(kinds_.back().size()) + 1);
      const auto too_many = std::ranges::partition_point(
          counts, [&](int fillers) { return fits(pair, rank, mixes_[mix], fillers); });
      entry->second.push_back(static_cast<int>(too_many - counts.begin()) - 1);
    }
    return entry->second;
  }

  bool can_add(int one, int other) const {
    for (std::size_t kind = 0; kind + 1 < kinds_.size(); ++kind) {
      if (mixes_[one][kind] + mixes_[other][kind] > std::ssize(kinds_[kind])) return false;
    }
    return true;
  }

  Steps advance(const Steps& before, const std::vector<int>& room) const {
    Steps after(before.size());
    for (int placed = 0; placed < std::ssize(before); ++placed) {
      for (int mix = 0; before[placed].fillers >= 0 && placed + mix < std::ssize(before); ++mix) {
        const int fillers = before[placed].fillers + room[mix];
        if (room[mix] >= 0 && fillers > after[placed + mix].fillers && can_add(placed, mix)) {
          after[placed + mix] = {fillers, mix};
        }
      }
    }
    return after;
  }

  Partition retrace(const std::vector<Steps>& history) {
    Partition partition;
    for (const BlockGroup& block_group : problem_.groups.block_groups)
      partition.rank_of_group.push_back(block_group.rank.value_or(0));
    int placed = static_cast<int>(mixes_.size()) - 1;
    for (std::size_t device = history.size() - 1; device > 0; --device) {
      const Rank rank = devices_[device - 1];
      const int mix = history[device][placed].mix;
      std::vector<int> counts = mixes_[mix];
      counts.push_back(room_of(rank)[mix]);
      for (std::size_t kind = 0; kind < kinds_.size(); ++kind) {
        for (; counts[kind] > 0 && !kinds_[kind].empty(); --counts[kind]) {
          partition.rank_of_group[kinds_[kind].back()] = rank;
          kinds_[kind].pop_back();
        }
      }
      placed -= mix;
    }
    return partition;
  }

  const Problem& problem_;
  HostShare share_;
  std::vector<std::vector<int>> kinds_;
  std::vector<Rank> devices_;
  std::vector<std::vector<int>> mixes_;
  std::map<std::tuple<Rank, Bytes, Bytes, Bytes>, std::vector<int>> rooms_;
};

}  // namespace

std::optional<Partition> pack_atoms(const Problem& problem, HostShare share) {
  return Packer(problem, share).pack();
}

}  // namespace spillway
