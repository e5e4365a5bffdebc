#include "planner/assessment.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace spillway {
namespace {

// The cluster as one pipeline of the plan finds it.
Cluster as_planned(const Cluster& cluster, const Plan& plan) {
  Cluster planned = cluster;
  for (Rank rank = 0; rank < cluster.size(); ++rank) {
    planned.ranks[rank] = cluster.ranks[rank].with_threads(plan.ranks[rank].threads);
  }
  std::vector<std::set<const Pipeline*>> readers(cluster.nodes.size());
  for (const Pipeline& pipeline : plan.pipelines) {
    for (const Stage& stage : pipeline.stages) {
      if (plan.ranks[stage.rank].ring_pages == 0) continue;
      readers[cluster.node_of(stage.rank).host].insert(&pipeline);
    }
  }
  for (Node& node : planned.nodes) {
    node.disk_speed /= std::max<std::size_t>(1, readers[node.host].size());
  }
  return planned;
}

WeightPlacement placement_of(const SizedModel& sized, const RankShard& shard,
                             const RankPlan& rank) {
  WeightPlacement placement{.page_bytes = rank.page_bytes, .ring_pages = rank.ring_pages};
  // A layer's adjacent weights on one tier count as one group, as they do in the search.
  std::optional<WeightGroup> run;
  int layer = 0;
  std::vector<bool> seen(sized.singles.size());
  const auto close_run = [&] {
    if (run) placement.add(*run, *run->tier, shard.device);
    run.reset();
  };
  for (std::size_t block = 0; block < sized.blocks.size(); ++block) {
    for (const WeightId id : sized.blocks[block].weights) {
      if (rank.tiers[id] == Tier::absent || sized.is_small(id) || seen[id]) continue;
      seen[id] = true;
      const int now = sized.model.blocks[block].layer;
      if (run && (run->tier != rank.tiers[id] || now != layer || now < 0)) close_run();
      if (!run) run = WeightGroup{.tier = rank.tiers[id]};
      run->include(sized.singles[id]);
      layer = now;
    }
  }
  close_run();
  for (const WeightId id : rank.self_draft_weights)
    placement.self_draft_weights += sized.singles[id].self_draft_bytes;
  return placement;
}

Bottleneck find_bottleneck(const Assessment& assessment) {
  Bottleneck worst;
  for (Rank rank = 0; rank < std::ssize(assessment.ranks); ++rank) {
    for (const auto& [name, seconds] : resources) {
      const double share = assessment.ranks[rank].busy.*seconds / assessment.seconds;
      if (share > worst.share) worst = {rank, name, share};
    }
  }
  return worst;
}

}  // namespace

Assessment assess(const Model& model, const Cluster& cluster, const Workload& workload,
                  const Plan& plan) {
  const SizedModel sized(model, plan.precision());
  const Cluster planned = as_planned(cluster, plan);
  Workload share = workload;
  share.requests = divide_up(workload.requests, std::ssize(plan.pipelines));

  Assessment assessment{.ranks = std::vector<RankAssessment>(cluster.size())};
  MemoryAccount account(cluster);
  for (int index = 0; index < std::ssize(plan.pipelines); ++index) {
    const Pipeline& pipeline = plan.pipelines[index];
    std::vector<Rank> rank_of_block;
    for (const Stage& stage : pipeline.stages) rank_of_block.resize(stage.end_block, stage.rank);
    const Layout layout = lay_out(sized, planned, rank_of_block);
    std::vector<WeightPlacement> placements;
    placements.reserve(layout.shards.size());
    for (const RankShard& shard : layout.shards) {
      placements.push_back(placement_of(sized, shard, plan.ranks[shard.rank]));
    }
    const PlacedPipeline placed{sized, planned, layout, pipeline, placements};
    const Timing timing = predict_timing(placed, share);
    for (std::size_t i = 0; i < placements.size(); ++i) {
      const RankShard& shard = layout.shards[i];
      assessment.ranks[shard.rank] = {index, memory_use(placed, shard, placements[i]),
                                      timing.busy[i]};
    }
    account.add(placed);
    assessment.seconds = std::max(assessment.seconds, timing.seconds);
    assessment.first_token = std::max(assessment.first_token, timing.first_token);
    assessment.next_token = std::max(assessment.next_token, timing.next_token);
    assessment.concurrency =
        std::min(workload.requests, assessment.concurrency + timing.concurrency);
  }
  for (const Pipeline& pipeline : plan.pipelines) {
    assessment.ranks.front().memory.cache.cpu += prefix_tree_bytes(pipeline);
  }
  assessment.ranks.front().memory.buffers.cpu += cluster.node_of(0).coordinator;
  assessment.shortfalls = account.shortfalls();
  assessment.requests_per_second = workload.requests / assessment.seconds;
  assessment.tokens_per_second = assessment.requests_per_second * workload.answer_tokens;
  assessment.bottleneck = find_bottleneck(assessment);
  return assessment;
}

bool shrink_caches_to_fit(Plan& plan, std::span<const int> needed, const Model& model,
                          const Cluster& cluster) {
  constexpr int shares = 1024;
  std::vector<std::int64_t> spare(needed.size());
  for (std::size_t i = 0; i < spare.size(); ++i) {
    spare[i] = plan.pipelines[i].cache_slots - needed[i];
  }
  const auto keep_and_fit = [&](int kept) {
    for (std::size_t i = 0; i < spare.size(); ++i) {
      plan.pipelines[i].cache_slots = needed[i] + static_cast<int>(spare[i] * kept / shares);
    }
    return assess(model, cluster, {}, plan).shortfalls.empty();
  };
  if (keep_and_fit(shares)) return true;
  const auto counts = std::views::iota(1, shares);
  const auto too_many = std::ranges::partition_point(counts, keep_and_fit);
  return keep_and_fit(static_cast<int>(too_many - counts.begin()));
}

}  // namespace spillway
