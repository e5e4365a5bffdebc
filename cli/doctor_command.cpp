#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <utility>

#include "backends/device_check.h"
#include "base/error.h"
#include "base/log.h"
#include "base/size.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "planner/report/phrases.h"
#include "runtime/link_check.h"
#include "runtime/probe_cluster.h"
#include "runtime/sharing.h"

namespace spillway {
namespace {

// One rank's part of the report.
struct Examination {
  std::string text;
  std::string links;
  std::vector<std::string> faults;

  void line(std::string_view label, const std::string& value) {
    text += fmt::format("  {:<9}{}\n", label, value);
  }
  void serialize(auto& archive) { archive(text, links, faults); }
};

std::string format_speed(double bytes_per_second) {
  return format_rate(bytes_per_second / 1e9) + " GB/s";
}

void describe_resources(Examination& found, const ClusterProbe& probed, Rank rank) {
  const Node& node = probed.cluster.node_of(rank);
  const RankFindings& own = probed.findings[rank];
  const int node_number = probed.cluster.ranks[rank].node;
  const auto sharers = std::ranges::count(probed.cluster.ranks, node_number, &RankDevice::node);
  found.line(
      "cores",
      fmt::format("{} on {} allowed{}", count_of(probed.cluster.ranks[rank].threads, "thread"),
                  count_of(std::ssize(own.cores), "core"),
                  own.core_quota ? fmt::format(", with a quota of {}", *own.core_quota) : ""));
  found.line("memory", fmt::format("{}{}, from {}", format_size(node.cpu),
                                   sharers > 1 ? fmt::format(" shared by {} ranks", sharers) : "",
                                   node.cpu_source));
  found.line("disk",
             probed.offload_folder.empty()
                 ? "none is local, so weights can be paged only in place"
                 : fmt::format("{} in {}, read at {}", format_size(node.disk),
                               probed.offload_folder.string(), format_speed(node.disk_speed)));
  if (!own.gpu) return;
  const auto& device = probed.cluster.ranks[rank];
  found.line("gpu", fmt::format("{} of the {} free on GPU {} ({}), filled at {}",
                                format_size(device.gpu_memory), format_size(own.gpu->free),
                                own.gpu->number, own.gpu->name, format_speed(device.upload_speed)));
}

void examine_kernels(Examination& found, const Transport& transport, const ClusterProbe& probed,
                     DType type) {
  const RankDevice& device = probed.cluster.ranks[transport.rank()];
  const std::vector<KernelCheck> checks = check_kernels(device.gpu, device.threads, type);
  int right = 0;
  for (const auto& [kernel, error, tolerance] : checks) {
    if (error <= tolerance) {
      ++right;
    } else {
      found.faults.push_back(fmt::format("{}: {} in {} is off by {:.3g}, where {:.3g} is allowed",
                                         transport.name(transport.rank()), kernel, name_of(type),
                                         error, tolerance));
    }
  }
  found.line(name_of(type),
             fmt::format("{} GFLOP/s, {} from memory; {} of {} {} kernels match the reference",
                         format_rate(device.flops / 1e9), format_speed(device.memory_speed), right,
                         checks.size(), probed.findings[transport.rank()].kernels));
}

// Checks the links that a plan uses: around the ring, and between the coordinator and every rank.
void examine_links(Examination& found, Transport& transport) {
  std::set<std::pair<Rank, Rank>> pairs;
  for (Rank rank = 1; rank < transport.size(); ++rank) pairs.insert({{0, rank}, {rank - 1, rank}});
  for (const auto& [from, to] : pairs) {
    const LinkCheck check = check_link(transport, from, to);
    if (from != transport.rank()) continue;
    found.links += fmt::format("  {} and {}: {}, {} each way; checksums {}\n", from, to,
                               format_speed(check.link.speed), format_seconds(check.link.latency),
                               check.intact ? "match" : "DIFFER");
    if (check.intact) continue;
    found.faults.push_back(
        fmt::format("data changed between {} and {}", transport.name(from), transport.name(to)));
  }
}

void print_verdict(const Transport& transport, const std::vector<Examination>& all) {
  std::string ranks;
  std::string links;
  std::vector<std::string> faults;
  for (Rank rank = 0; rank < transport.size(); ++rank) {
    ranks += fmt::format("{}\n{}\n", transport.name(rank), all[rank].text);
    links += all[rank].links;
    faults.insert(faults.end(), all[rank].faults.begin(), all[rank].faults.end());
  }
  print_result(ranks + (links.empty() ? "" : "links between ranks\n" + links + "\n"));
  if (!faults.empty()) fail("{}", fmt::join(faults, "\n"));
  print_result("all checks passed\n");
}

}  // namespace

ExitStatus execute(const DoctorOptions& options, Transport& transport) {
  ClusterProbe probed = probe_cluster(transport, options.placement);
  const SpeedCache cache(/*refreshed=*/true);
  Examination speeds;
  std::filesystem::path disk = probed.offload_folder;
  for (const DType type : {DType::float32, DType::bfloat16, DType::float16}) {
    measure_ranks(transport, probed, type, std::exchange(disk, {}), cache);
    together(transport, [&] { examine_kernels(speeds, transport, probed, type); });
  }
  measure_links(transport, probed.cluster, cache);
  examine_links(speeds, transport);

  Examination resources;
  describe_resources(resources, probed, transport.rank());
  speeds.text.insert(0, resources.text);
  if (transport.rank() == 0 && probed.cluster.was_busy) {
    note("other programs were in the way, so some of these speeds are too low, and were not kept");
  }
  const std::vector<Examination> all = from_all_ranks(transport, speeds);
  on_rank_0(transport, [&] { print_verdict(transport, all); });
  return ExitStatus::done;
}

}  // namespace spillway
