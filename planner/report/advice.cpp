#include "planner/report/advice.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <utility>

#include "base/error.h"

namespace spillway {
namespace {

constexpr double min_speedup = 1.05;

struct Change {
  std::string description;
  std::function<void(Cluster&, PlanRules&)> apply;
  bool lossy = false;
};

auto doubling(auto Node::* field) {
  return [field](Cluster& cluster, PlanRules&) {
    for (Node& node : cluster.nodes) node.*field *= 2;
  };
}

auto doubling_devices(bool gpus, auto RankDevice::*... fields) {
  return [=](Cluster& cluster, PlanRules&) {
    for (RankDevice& device : cluster.ranks) {
      if (device.is_gpu() == gpus) ((device.*fields *= 2), ...);
    }
  };
}

bool keeps_weights_on(const Plan& plan, Tier tier) {
  return std::ranges::any_of(
      plan.ranks, [&](const RankPlan& rank) { return std::ranges::count(rank.tiers, tier) > 0; });
}

std::vector<Change> hardware_changes(const Report& report, bool fixed_threads) {
  const Cluster& cluster = report.cluster;
  const std::int64_t gpus = std::ssize(cluster.gpu_ranks());
  std::vector<Change> changes = {{"twice the cpu memory", doubling(&Node::cpu)}};
  if (gpus < cluster.size()) {
    if (!fixed_threads) {
      changes.push_back(
          {"twice the cores", [](Cluster& changed, PlanRules&) { double_cores(changed); }});
    }
    changes.push_back(
        {"CPUs with twice the arithmetic speed", doubling_devices(false, &RankDevice::flops)});
    changes.push_back(
        {"twice the memory bandwidth", doubling_devices(false, &RankDevice::memory_speed)});
  }
  if (gpus > 0) {
    changes.push_back({"twice the GPU memory", doubling_devices(true, &RankDevice::gpu_memory)});
    changes.push_back({"GPUs that are twice as fast",
                       doubling_devices(true, &RankDevice::flops, &RankDevice::memory_speed)});
  }
  const bool pages = keeps_weights_on(report.plan, Tier::disk);
  if (pages) changes.push_back({"disks that read twice as fast", doubling(&Node::disk_speed)});
  if (gpus > 0 && (pages || keeps_weights_on(report.plan, Tier::cpu))) {
    changes.push_back({"twice the speed from host memory to GPU",
                       doubling_devices(true, &RankDevice::upload_speed)});
  }
  if (std::ranges::any_of(cluster.nodes, [](const Node& node) { return node.host != 0; })) {
    changes.push_back(
        {"a network with twice the speed and half the latency", [](Cluster& changed, PlanRules&) {
           changed.network = {changed.network.speed * 2, changed.network.latency / 2};
         }});
  }
  return changes;
}

std::vector<Change> option_changes(const Report& report, const Replanning& replanning) {
  const PlanRules& rules = replanning.rules;
  std::vector<Change> changes;
  const bool offloads = std::ranges::any_of(
      report.plan.ranks, [](const RankPlan& rank) { return rank.ring_pages > 0; });
  const bool short_of_memory = offloads || report.assessment.concurrency < report.workload.requests;
  if (short_of_memory && rules.no_split.empty() && rules.places.empty()) {
    changes.push_back(
        {"--no-split Linear", [](Cluster&, PlanRules& changed) { changed.no_split = {"Linear"}; }});
  }
  if (rules.rule || !rules.places.empty()) {
    changes.push_back({"--device-map auto", [](Cluster&, PlanRules& changed) {
                         changed.rule.reset();
                         changed.places.clear();
                       }});
  }
  for (const OtherPrecision& other : replanning.precisions) {
    changes.push_back({other.precision.type == rules.precision.type
                           ? fmt::format("--quantize {}", name_of(other.precision.quantization))
                           : fmt::format("--dtype {}", name_of(other.precision.type)),
                       [&other](Cluster& cluster, PlanRules& changed) {
                         cluster = other.cluster;
                         changed.precision = other.precision;
                       },
                       /*lossy=*/true});
  }
  return changes;
}

std::vector<Change> possible_changes(const Report& report, const Replanning& replanning) {
  if (replanning.saved_plan)
    return {{"planning again, without --plan", [](Cluster&, PlanRules&) {}}};
  std::vector<Change> changes = option_changes(report, replanning);
  for (Change& change : hardware_changes(report, replanning.fixed_threads)) {
    changes.push_back(std::move(change));
  }
  return changes;
}

}  // namespace

std::vector<Precision> smaller_precisions(Precision precision) {
  std::vector<Precision> smaller;
  if (precision.type == DType::float32) {
    smaller.emplace_back(DType::bfloat16, precision.quantization);
  }
  for (const Quantization quantization : {Quantization::int8, Quantization::int4}) {
    if (quantization > precision.quantization) smaller.emplace_back(precision.type, quantization);
  }
  return smaller;
}

std::vector<Advice> advise(const Report& report, const Replanning& replanning) {
  std::vector<Advice> advice;
  for (const Change& change : possible_changes(report, replanning)) {
    Cluster cluster = report.cluster;
    PlanRules rules = replanning.rules;
    change.apply(cluster, rules);
    try {
      const Report changed = replanning.replan(cluster, rules);
      const double speedup = report.assessment.seconds / changed.assessment.seconds;
      if (speedup >= min_speedup) advice.push_back({change.description, speedup, change.lossy});
    } catch (const Refusal&) {
      continue;  // the change would be refused too
    }
  }
  std::ranges::stable_sort(advice, std::ranges::greater(), &Advice::speedup);
  return advice;
}

}  // namespace spillway
