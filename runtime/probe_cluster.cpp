#include "runtime/probe_cluster.h"

#include <algorithm>
#include <bit>
#include <set>

#include "backends/device_check.h"
#include "base/error.h"
#include "base/log.h"
#include "base/size.h"
#include "planner/budget.h"
#include "runtime/claim_gpu.h"
#include "runtime/link_check.h"
#include "runtime/probe/contention.h"
#include "runtime/probe/cores.h"
#include "runtime/probe/disk.h"
#include "runtime/sharing.h"
#include "worker/weights/offload_folder.h"

namespace spillway {
namespace {

using Measurement = SpeedCache::Measurement;

constexpr Bytes min_probe_memory = 2 * mib;
constexpr Bytes max_probe_memory = 256 * mib;

std::vector<Rank> ranks_on_own_host(const Transport& transport) {
  std::vector<Rank> ranks;
  for (Rank rank = 0; rank < transport.size(); ++rank) {
    if (transport.host(rank) == transport.host(transport.rank())) ranks.push_back(rank);
  }
  return ranks;
}

// Returns whether any budget was capped to its GPU's free memory.
bool apply_gpu_budgets(const Budget& budget, ClusterProbe& probed) {
  const Cluster detected = probed.cluster;
  apply_budget({.gpu = budget.gpu, .numbered_gpus = budget.numbered_gpus}, probed.cluster);
  bool lowered = false;
  for (const Rank rank : detected.gpu_ranks()) {
    Bytes& memory = probed.cluster.ranks[rank].gpu_memory;
    if (memory <= probed.findings[rank].gpu->free) continue;
    memory = detected.ranks[rank].gpu_memory;
    lowered = true;
  }
  return lowered;
}

// A budget may overrule the host's available memory, which leaves out swap and some caches.
void warn_of_overreach(const ClusterProbe& probed, const Budget& budget) {
  if (budget.gpu && probed.cluster.gpu_ranks().empty()) {
    warn("--max-memory gives a gpu budget, but every rank computes on its CPU");
  }
  for (const RankFindings& rank : probed.findings) {
    const auto tightest = std::ranges::min_element(rank.limits, {}, &MemoryLimit::room);
    if (tightest == rank.limits.end() || rank.cpu_budget.value_or(0) <= tightest->room) continue;
    warn("--max-memory allows {} on {}, but {} leaves only {}", format_size(*rank.cpu_budget),
         rank.host, tightest->source, format_size(tightest->room));
    return;
  }
}

// While all the ranks of this host work.
int threads_per_core(const Transport& transport, const ClusterProbe& probed) {
  const RankFindings& own = probed.findings[transport.rank()];
  const std::set<int> cores(own.cores.begin(), own.cores.end());
  std::int64_t threads = 0;
  for (const Rank rank : ranks_on_own_host(transport)) {
    const auto is_own = [&](int core) { return cores.contains(core); };
    if (std::ranges::any_of(probed.findings[rank].cores, is_own)) {
      threads += probed.cluster.ranks[rank].threads;
    }
  }
  return std::max<int>(1, divide_up(threads, std::max<std::int64_t>(1, std::ssize(cores))));
}

Measurement measure_device(const Transport& transport, const ClusterProbe& probed,
                           Precision precision, Bytes weights, const SpeedCache& cache) {
  const Rank rank = transport.rank();
  const RankDevice& device = probed.cluster.ranks[rank];
  const std::int64_t neighbours = std::ssize(ranks_on_own_host(transport));
  const std::optional<Gpu>& gpu = probed.findings[rank].gpu;
  const Bytes share = gpu ? device.gpu_memory / 2 : probed.cluster.node_of(rank).cpu / neighbours;
  const Bytes memory = std::bit_floor<std::uint64_t>(
      std::clamp(std::min(share, 4 * weights), min_probe_memory, max_probe_memory));
  const auto what = [&](Bytes bytes) {
    return fmt::format("{} {}{} {} {} {}x{} threads {} MiB", transport.host(rank),
                       gpu ? gpu->name + " " : "", probed.findings[rank].kernels,
                       name_of(precision.type), name_of(precision.quantization), neighbours,
                       device.threads, bytes / mib);
  };
  // A larger probe is less skewed by CPU caches, so prefer one cached under a larger budget.
  for (Bytes larger = max_probe_memory; larger > memory; larger /= 2) {
    if (auto known = cache.find(what(larger), 3)) return {std::move(*known)};
  }
  return cache.remember(what(memory), 3, [&] {
    ComputeSpeed speed;
    const bool busy = ran_on_busy_cpu(threads_per_core(transport, probed), [&] {
      speed = measure_compute(device.gpu, device.threads, precision, memory);
    });
    return Measurement{{speed.flops, speed.bytes_per_second, speed.upload}, busy};
  });
}

// Nothing unless this is the first rank of its host. A disk that cannot be timed may still not be
// needed, so that is only a warning.
std::optional<Measurement> measure_own_disk(const Transport& transport, const ClusterProbe& probed,
                                            const std::filesystem::path& disk, bool cpu_was_busy,
                                            const SpeedCache& cache) {
  const Rank rank = transport.rank();
  if (disk.empty() || ranks_on_own_host(transport).front() != rank) return std::nullopt;
  const Node& node = probed.cluster.node_of(rank);
  const Bytes read_size = disk_read_size(node.cpu);
  const std::string what =
      fmt::format("{} disk {} {} KiB", transport.host(rank), file_system_of(disk), read_size / kib);
  try {
    return cache.remember(what, 1, [&] {
      DiskSpeed speed;
      const bool busy = ran_on_busy_cpu(divide_up(disk_readers, node.cores),
                                        [&] { speed = measure_disk(disk, read_size); });
      return Measurement{{speed.bytes_per_second}, cpu_was_busy || busy || speed.busy};
    });
  } catch (const std::runtime_error& error) {
    warn("the disk's speed is a guess: {}", error.what());
    return std::nullopt;
  }
}

}  // namespace

bool ClusterProbe::prefers_bfloat16() const {
  return std::ranges::all_of(findings, [](const RankFindings& rank) {
    return rank.gpu ? rank.gpu->generation >= 8 : rank.kernels == "avx512-bf16";
  });
}

ClusterProbe probe_cluster(Transport& transport, const PlacementOptions& options) {
  ClusterProbe probed;
  Budget budget;
  RankFindings own;
  const std::optional<Gpu> gpu = claim_gpu(transport);
  together(transport, [&] {
    budget = parse_budget(options.max_memory);
    probed.offload_folder = choose_offload_folder(options.offload_dir);
    own = {.host = transport.host(transport.rank()),
           .limits = memory_limits(),
           .cores = claim_cores(static_cast<int>(ranks_on_own_host(transport).size())),
           .core_quota = core_quota(),
           .disk_room = available_offload_bytes(probed.offload_folder),
           .gpu = gpu,
           .kernels = gpu ? gpu_kernels_name() : cpu_kernels_name(),
           .cpu_budget = budget.cpu,
           .disk_budget = budget.disk,
           .threads = options.threads};
  });
  probed.findings = from_all_ranks(transport, own);
  const bool lowered_cpu = drop_unreachable_budgets(probed.findings);
  bool lowered_gpu = false;
  together(transport, [&] {
    probed.cluster = assemble_cluster(probed.findings);
    lowered_gpu = apply_gpu_budgets(budget, probed);
  });
  if (transport.rank() != 0) return probed;
  if (lowered_cpu) note("--max-memory is more than the job's memory limit, which applies instead");
  if (lowered_gpu) note("--max-memory is more than a GPU's free memory, which applies instead");
  warn_of_overreach(probed, budget);
  return probed;
}

void measure_ranks(Transport& transport, ClusterProbe& probed, Precision precision,
                   const std::filesystem::path& disk, const SpeedCache& cache, Bytes weights) {
  Measurement own;
  together(transport, [&] { own = measure_device(transport, probed, precision, weights, cache); });
  const auto devices = from_all_ranks(transport, own);
  const auto disks =
      from_all_ranks(transport, measure_own_disk(transport, probed, disk, own.busy, cache));

  Cluster& cluster = probed.cluster;
  for (Rank rank = 0; rank < cluster.size(); ++rank) {
    cluster.ranks[rank].flops = devices[rank].numbers[0];
    cluster.ranks[rank].memory_speed = devices[rank].numbers[1];
    cluster.ranks[rank].upload_speed = devices[rank].numbers[2];
    if (devices[rank].busy) cluster.was_busy = true;
    if (!disks[rank]) continue;
    cluster.nodes[cluster.node_of(rank).host].disk_speed = disks[rank]->numbers[0];
    if (disks[rank]->busy) cluster.was_busy = true;
  }
  for (Node& node : cluster.nodes) node.disk_speed = cluster.nodes[node.host].disk_speed;
}

void measure_links(Transport& transport, Cluster& cluster, const SpeedCache& cache) {
  for (Link* link : {&cluster.local, &cluster.network}) {
    Rank peer = 1;
    while (peer < cluster.size() && &cluster.link(0, peer) != link) ++peer;
    if (peer == cluster.size()) continue;

    const std::string what = fmt::format("{} link to {}", transport.host(0), transport.host(peer));
    const auto known =
        from_rank_0(transport, transport.rank() == 0 ? cache.find(what, 2) : std::nullopt);
    if (known) {
      *link = {(*known)[0], (*known)[1]};
      continue;
    }
    const bool busy = ran_on_busy_cpu(1, [&] { *link = check_link(transport, 0, peer).link; });
    if (transport.rank() == 0) {
      cache.keep(what, {{link->speed, link->latency}, busy || cluster.was_busy});
    }
  }
}

}  // namespace spillway
