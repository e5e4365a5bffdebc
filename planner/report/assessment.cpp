#include "planner/report/assessment.h"

#include <algorithm>
#include <set>

#include "planner/caches.h"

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

Holding holding_of(const SizedModel& sized, const Load& load, const RankPlan& rank) {
  Holding holding{.page_bytes = rank.page_bytes, .ring_pages = rank.ring_pages};
  // Neighbours on one tier count as one parcel, as they do while a plan is made.
  std::optional<Parcel> run;
  int layer = 0;
  std::vector<bool> seen(sized.singles.size());
  const auto close_run = [&] {
    if (run) holding.add(*run, *run->tier, load.device);
    run.reset();
  };
  for (std::size_t block = 0; block < sized.block_weights.size(); ++block) {
    for (const WeightId id : sized.block_weights[block]) {
      if (rank.tiers[id] == Tier::absent || sized.is_small(id) || seen[id]) continue;
      seen[id] = true;
      const int now = sized.model.blocks[block].layer;
      if (run && (run->tier != rank.tiers[id] || now != layer || now < 0)) close_run();
      if (!run) run = Parcel{.tier = rank.tiers[id]};
      run->include(sized.singles[id]);
      layer = now;
    }
  }
  close_run();
  for (const WeightId id : rank.stand_ins) holding.stand_ins += sized.singles[id].stand_in;
  return holding;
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
  Ledger ledger(cluster);
  for (int index = 0; index < std::ssize(plan.pipelines); ++index) {
    const Pipeline& pipeline = plan.pipelines[index];
    std::vector<Rank> rank_of_block;
    for (const Stage& stage : pipeline.stages) rank_of_block.resize(stage.end_block, stage.rank);
    const Layout layout = lay_out(sized, planned, rank_of_block);
    std::vector<Holding> holdings;
    holdings.reserve(layout.loads.size());
    for (const Load& load : layout.loads) {
      holdings.push_back(holding_of(sized, load, plan.ranks[load.rank]));
    }
    const Timing timing = predict_timing(sized, planned, share, layout, holdings, pipeline);
    for (std::size_t i = 0; i < holdings.size(); ++i) {
      const Load& load = layout.loads[i];
      assessment.ranks[load.rank] = {index, memory_use(sized, layout, load, holdings[i], pipeline),
                                     timing.busy[i]};
    }
    ledger.add(sized, layout, holdings, pipeline);
    assessment.seconds = std::max(assessment.seconds, timing.seconds);
    assessment.first_token = std::max(assessment.first_token, timing.first_token);
    assessment.next_token = std::max(assessment.next_token, timing.next_token);
    assessment.concurrency =
        std::min(workload.requests, assessment.concurrency + timing.concurrency);
  }
  for (const Pipeline& pipeline : plan.pipelines) {
    assessment.ranks.front().memory.cache.cpu += cache_table_bytes(pipeline);
  }
  assessment.ranks.front().memory.buffers.cpu += cluster.node_of(0).coordinator;
  assessment.shortfalls = ledger.shortfalls();
  assessment.requests_per_second = workload.requests / assessment.seconds;
  assessment.tokens_per_second = assessment.requests_per_second * workload.answer_tokens;
  assessment.bottleneck = find_bottleneck(assessment);
  return assessment;
}

}  // namespace spillway
