#include "runtime/probe/allocation.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "base/error.h"

namespace spillway {
namespace {

// Kept back from a limit, for each rank's libraries and for the rest of the machine.
constexpr Bytes library_reserve = 256 * mib;
// For CUDA's libraries: on the GPU with the kernels' temporaries, and again on its host.
constexpr Bytes cuda_reserve = 1536 * mib;
constexpr double usable_share = 0.9;

class Assembler {
 public:
  explicit Assembler(std::span<const RankFindings> ranks) : ranks_(ranks) {
    for (const RankFindings& rank : ranks) {
      Host& host = hosts_[rank.host];
      ++host.ranks;
      for (const MemoryLimit& limit : rank.limits) ++host.limit_sharers[limit.source];
      for (const int core : rank.cores) ++host.core_sharers[core];
      if (rank.gpu) ++gpu_sharers_[rank.gpu->uuid];
    }
  }

  Cluster assemble() && {
    std::map<std::tuple<std::string, std::string, Bytes>, int> numbers;
    for (const RankFindings& rank : ranks_) {
      const auto [source, share] = memory_share(rank);
      const auto [entry, is_new] = numbers.try_emplace(
          {rank.host, source, rank.cpu_budget.value_or(0)}, cluster_.nodes.size());
      if (is_new) {
        Host& host = hosts_[rank.host];
        host.first_node = host.first_node.value_or(entry->second);
        cluster_.nodes.push_back(
            {.name = rank.host, .host = *host.first_node, .cpu_source = source, .cores = 0});
      }
      add_rank(rank, entry->second, share);
    }
    for (std::size_t i = 0; i < cores_.size(); ++i) {
      cluster_.nodes[i].cores = std::max(1, static_cast<int>(cores_[i] + 1e-6));
    }
    return std::move(cluster_);
  }

 private:
  struct Host {
    int ranks = 0;
    std::optional<int> first_node;
    std::map<std::string, int> limit_sharers;
    std::map<int, int> core_sharers;
  };

  // The rank's tightest limit, after dividing each limit among the ranks under it.
  std::pair<std::string, Bytes> memory_share(const RankFindings& rank) {
    if (rank.cpu_budget) return {"--max-memory", 0};
    if (rank.limits.empty())
      refuse("cannot tell how much memory {} has; give --max-memory", rank.host);
    const auto share = [&](const MemoryLimit& limit) {
      return limit.room / hosts_[rank.host].limit_sharers[limit.source];
    };
    const MemoryLimit& tightest = *std::ranges::min_element(rank.limits, {}, share);
    const Bytes room = share(tightest);
    const Bytes reserve = library_reserve + (rank.gpu ? cuda_reserve : 0);
    return {tightest.source, static_cast<Bytes>(usable_share * std::max(room - reserve, room / 2))};
  }

  void add_rank(const RankFindings& rank, int number, Bytes memory) {
    Host& host = hosts_[rank.host];
    Node& node = cluster_.nodes[number];
    node.cpu = rank.cpu_budget.value_or(node.cpu + memory);
    node.disk = rank.disk_budget.value_or(rank.disk_room);

    const int allowed =
        std::min<int>(rank.cores.size(), rank.core_quota.value_or(rank.cores.size()));
    double share = 0;
    for (const int core : rank.cores) share += 1.0 / host.core_sharers[core];
    if (rank.core_quota) share = std::min(share, 1.0 * *rank.core_quota / host.ranks);
    cores_.resize(cluster_.nodes.size());
    cores_[number] += share;
    cluster_.ranks.push_back(
        {.node = number,
         .threads = rank.threads > 0 ? rank.threads : std::max(1, static_cast<int>(share + 1e-6)),
         .max_threads = rank.threads > 0 ? rank.threads : std::max(1, allowed)});
    if (!rank.gpu) return;
    const Bytes room = rank.gpu->free / gpu_sharers_[rank.gpu->uuid];
    cluster_.ranks.back().gpu = rank.gpu->number;
    cluster_.ranks.back().gpu_memory = std::max(room - cuda_reserve, room / 2);
  }

  std::span<const RankFindings> ranks_;
  std::map<std::string, Host> hosts_;
  std::map<std::string, int> gpu_sharers_;
  Cluster cluster_;
  std::vector<double> cores_;  // by node
};

}  // namespace

bool drop_unreachable_budgets(std::span<RankFindings> ranks) {
  std::map<std::string, Bytes> room_on_host;
  std::set<std::pair<std::string, std::string>> counted;
  std::set<std::string> unlimited_hosts;
  for (const RankFindings& rank : ranks) {
    const MemoryLimit* tightest = nullptr;
    for (const MemoryLimit& limit : rank.limits) {
      if (limit.enforced && (!tightest || limit.room < tightest->room)) tightest = &limit;
    }
    if (!tightest) {
      unlimited_hosts.insert(rank.host);
    } else if (counted.emplace(rank.host, tightest->source).second) {
      room_on_host[rank.host] += tightest->room;
    }
  }
  bool dropped = false;
  for (RankFindings& rank : ranks) {
    if (unlimited_hosts.contains(rank.host)) continue;
    if (rank.cpu_budget.value_or(0) <= room_on_host[rank.host]) continue;
    rank.cpu_budget.reset();
    dropped = true;
  }
  return dropped;
}

Cluster assemble_cluster(std::span<const RankFindings> ranks) {
  return Assembler(ranks).assemble();
}

}  // namespace spillway
