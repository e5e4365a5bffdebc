#include "planner/report/report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/size.h"
#include "planner/report/phrases.h"

namespace spillway {
namespace {

std::string tier_line(const Report& report, Rank rank, Tier tier) {
  const MemoryUse& use = report.assessment.ranks[rank].memory;
  std::string line = fmt::format("  {:<7}{:>10} of {}", name_of(tier), format_size(use.on(tier)),
                                 format_size(report.cluster.budget(rank, tier)));
  if (const Bytes shared = shared_use(report, rank, tier); shared > use.on(tier)) {
    line += fmt::format(" ({} with its neighbours)", format_size(shared));
  }
  if (tier != Tier::disk) {
    line += fmt::format(": weights {}, KV cache {}, buffers {}", format_size(use.weights[tier]),
                        format_size(use.cache[tier]), format_size(use.buffers[tier]));
  }
  return line + "\n";
}

std::string rank_text(const Report& report, Rank rank) {
  const RankAssessment& assessed = report.assessment.ranks[rank];
  std::string text = fmt::format("\nrank {} on {}\n", rank, device_phrase(report, rank));
  text += fmt::format("  runs   {}\n", blocks_phrase(report, rank));
  for (const Tier tier : tiers_of(report.cluster.ranks[rank]))
    text += tier_line(report, rank, tier);

  if (const auto& copies = report.plan.ranks[rank].self_draft_weights; !copies.empty()) {
    text += fmt::format("  drafts with 4-bit copies of {} paged matrices\n", copies.size());
  }

  std::vector<std::string> shares;
  for (const auto& [name, seconds] : resources) {
    const double percent = 100 * assessed.busy.*seconds / report.assessment.seconds;
    if (percent >= 0.5) shares.push_back(fmt::format("{} {:.0f}%", name, percent));
  }
  if (!shares.empty()) text += fmt::format("  busy   {} (predicted)\n", fmt::join(shares, ", "));
  return text;
}

std::string budget_sources(const Cluster& cluster) {
  std::vector<std::string> sources;
  for (const Node& node : cluster.nodes) {
    if (std::ranges::count(sources, node.cpu_source) == 0) sources.push_back(node.cpu_source);
  }
  return fmt::format("{}", fmt::join(sources, "; "));
}

}  // namespace

Report make_report(const Model& model, const Cluster& cluster, const Workload& workload,
                   Plan plan) {
  Report report{model, cluster, within_limits(workload, model), std::move(plan)};
  report.assessment = assess(model, cluster, report.workload, report.plan);
  if (!report.assessment.shortfalls.empty()) {
    refuse("the plan does not fit this cluster:{}",
           describe(report.assessment.shortfalls, cluster));
  }
  return report;
}

std::string summary_line(const Report& report) {
  Memory weights;
  for (const RankAssessment& rank : report.assessment.ranks) {
    for (const Tier tier : {Tier::gpu, Tier::cpu, Tier::disk})
      weights[tier] += rank.memory.weights[tier];
  }
  std::vector<std::string> parts;
  if (weights.gpu > 0) parts.push_back(format_size(weights.gpu) + " on GPUs");
  if (weights.cpu > 0) parts.push_back(format_size(weights.cpu) + " in memory");
  if (weights.disk > 0) parts.push_back(format_size(weights.disk) + " paged from disk");

  if (!std::ranges::all_of(report.plan.ranks, &std::vector<WeightId>::empty,
                           &RankPlan::self_draft_weights)) {
    parts.emplace_back("drafting with 4-bit copies");
  }

  const std::int64_t idle = std::ssize(ranks_in(report, std::nullopt));
  const std::int64_t copies = std::ssize(report.plan.pipelines);
  return fmt::format("{} in {} on {}{}{}: {}; predicted {} tokens/s{}", report.model.name,
                     precision_phrase(report.plan),
                     idle > 0 ? fmt::format("{} of ", report.cluster.size() - idle) : "",
                     count_of(report.cluster.size(), "rank"),
                     copies > 1 ? fmt::format(" as {} replicas", copies) : "",
                     fmt::join(parts, ", "), format_rate(report.assessment.tokens_per_second),
                     report.cluster.was_busy ? ", from speeds measured on a busy machine" : "");
}

std::string report_text(const Report& report) {
  const Assessment& predicted = report.assessment;
  std::string text =
      fmt::format("{} ({})\nplanned for {}\ncpu budget from {}\n", report.model.name,
                  model_phrase(report), workload_phrase(report), budget_sources(report.cluster));
  for (int index = 0; index < std::ssize(report.plan.pipelines); ++index) {
    text +=
        fmt::format("\npipeline {}: {}\n", index, pipeline_phrase(report.plan.pipelines[index]));
    for (const Rank rank : ranks_in(report, index)) text += rank_text(report, rank);
  }
  if (const std::string idle = idle_phrase(report); !idle.empty()) text += "\n" + idle + "\n";
  return text + fmt::format(
                    "\n{}:\n"
                    "throughput  {} tokens/s, {} requests/s, {} at once\n"
                    "latency     first token in {}, then one every {}; all done in {}\n"
                    "bottleneck  {}\n"
                    "best change {}\n",
                    prediction_phrase(report), format_rate(predicted.tokens_per_second),
                    format_rate(predicted.requests_per_second), predicted.concurrency,
                    format_seconds(predicted.first_token), format_seconds(predicted.next_token),
                    format_seconds(predicted.seconds), bottleneck_phrase(report),
                    advice_phrase(report));
}

}  // namespace spillway
