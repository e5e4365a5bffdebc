#include "planner/planner.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "planner/assessment.h"
#include "planner/search/search.h"

namespace spillway {
namespace {

// A copy of the model on some of the ranks. Its solution numbers them from 0.
struct Replica {
  std::vector<Rank> ranks;
  Cluster cluster;
  Solution solution;
};

struct Proposal {
  std::vector<Replica> replicas;
  Workload workload;  // of each replica
  Cost cost;
};

class Planner {
 public:
  Planner(const Model& model, const Cluster& cluster, const Workload& workload,
          const PlanRules& rules)
      : cluster_(cluster),
        workload_(within_limits(workload, model)),
        rules_(rules),
        sized_(model, rules.precision),
        groups_(group_model(sized_, rules.no_split, rules.places)) {}

  Plan plan() const {
    std::vector<Rank> ranks(cluster_.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    const Proposal best = propose({{ranks, cluster_}}, rules_.effort);
    if (const auto replicated = best_replicated(); replicated && replicated->cost < best.cost) {
      if (auto plan = with_room_for_prefix_trees(*replicated)) return std::move(*plan);
    }
    if (best.cost.missing > 0) {
      refuse("{} does not fit{}, with room for a prompt of {} tokens and an answer of {}:{}",
             sized_.model.name.empty() ? "the model" : sized_.model.name,
             rules_.places.empty() ? "" : " as the device map places it", workload_.longest_prompt,
             workload_.longest_answer,
             describe(best.replicas[0].solution.evaluation.shortfalls, cluster_));
    }
    return plan_of(best);
  }

 private:
  Plan plan_of(const Proposal& proposal) const {
    Plan plan{.type = rules_.precision.type,
              .quantization = rules_.precision.quantization,
              .speculate = rules_.speculate};
    for (const RankDevice& device : cluster_.ranks) {
      plan.ranks.push_back({.gpu = device.gpu,
                            .threads = device.threads,
                            .tiers = std::vector(sized_.singles.size(), Tier::absent)});
    }
    for (const Replica& replica : proposal.replicas) add_pipeline(plan, replica, proposal.workload);
    return plan;
  }

  // Replicas are solved apart, but rank 0 holds the prefix trees of them all.
  std::optional<Plan> with_room_for_prefix_trees(const Proposal& proposal) const {
    if (proposal.cost.missing > 0) return std::nullopt;
    Plan plan = plan_of(proposal);
    const std::vector needed(plan.pipelines.size(),
                             min_pipeline(sized_.model, workload_).cache_slots);
    if (!shrink_caches_to_fit(plan, needed, sized_.model, cluster_)) return std::nullopt;
    return plan;
  }

  bool may_self_draft() const {
    return rules_.speculate && workload_.requests == 1 && workload_.sequences == 1 &&
           rules_.precision.quantization != Quantization::int4;
  }

  // Solves each replica for an equal share of the requests. Equivalent ones are solved once.
  Proposal propose(std::vector<Replica> replicas, std::int64_t effort) const {
    Proposal proposal{std::move(replicas), workload_};
    proposal.workload.requests = divide_up(workload_.requests, std::ssize(proposal.replicas));
    std::vector<Replica*> distinct;
    const auto twin_of = [&](const Replica& replica) {
      return std::ranges::find_if(distinct, [&](const Replica* other) {
        return equivalent(replica.cluster, other->cluster);
      });
    };
    for (Replica& replica : proposal.replicas) {
      if (twin_of(replica) == distinct.end()) distinct.push_back(&replica);
    }
    for (Replica* replica : distinct) {
      replica->solution =
          search_pipeline({sized_, groups_, replica->cluster, proposal.workload, may_self_draft()},
                          rules_.rule, effort / std::ssize(distinct));
      proposal.cost = std::max(proposal.cost, replica->solution.evaluation.cost);
    }
    for (Replica& replica : proposal.replicas) replica.solution = (*twin_of(replica))->solution;
    return proposal;
  }

  // Runs of `width` neighbouring ranks whose devices can hold the whole model.
  std::vector<Replica> replicas_of_width(int width) const {
    std::vector<Rank> order(cluster_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](Rank rank) { return cluster_.node_of(rank).host; });

    std::vector<Replica> replicas;
    for (auto first = order.begin();
         order.end() - first >= width && std::ssize(replicas) < workload_.requests;
         first += width) {
      Replica replica{{first, first + width}};
      replica.cluster = part_of(cluster_, replica.ranks);
      if (replica.cluster.device_memory() > groups_.bytes()) replicas.push_back(std::move(replica));
    }
    return replicas;
  }

  // The search's starting points choose the width, and only the winner is searched in full.
  std::optional<Proposal> best_replicated() const {
    if (rules_.rule || !rules_.places.empty()) return std::nullopt;
    std::optional<Proposal> best;
    int widths_tried = 0;
    for (const int width : widths_up_to(std::max(1, cluster_.size() / 2))) {
      std::vector<Replica> replicas = replicas_of_width(width);
      if (replicas.size() < 2) continue;
      Proposal proposal = propose(std::move(replicas), 0);
      if (!best || proposal.cost < best->cost) best = std::move(proposal);
      // Beyond a few times the narrowest that fits, a wider pipeline only adds hops.
      if (best->cost.missing == 0 && ++widths_tried == 5) break;
    }
    if (best) best = propose(std::move(best->replicas), rules_.effort);
    return best;
  }

  void add_pipeline(Plan& plan, const Replica& replica, const Workload& workload) const {
    const auto& [partition, searched, evaluation] = replica.solution;
    const std::vector<WeightPlacement>& placements = evaluation.tiering.placements;
    const Layout layout =
        taking_turns(searched, replica.cluster, evaluation.pipeline).value_or(searched);
    Pipeline pipeline = with_spare_memory(
        {sized_, replica.cluster, layout, evaluation.pipeline, placements}, workload);
    pipeline.stages = layout.stages;
    for (Stage& stage : pipeline.stages) stage.rank = replica.ranks[stage.rank];
    plan.pipelines.push_back(std::move(pipeline));

    const auto rank_plan = [&](int shard) -> RankPlan& {
      return plan.ranks[replica.ranks[layout.shards[shard].rank]];
    };
    for (int shard = 0; shard < std::ssize(layout.shards); ++shard) {
      RankPlan& rank = rank_plan(shard);
      rank.threads = layout.shards[shard].device.threads;
      rank.page_bytes = placements[shard].page_bytes;
      rank.ring_pages = placements[shard].ring_pages;
    }
    for (std::size_t block = 0; block < layout.shard_of_block.size(); ++block) {
      RankPlan& rank = rank_plan(layout.shard_of_block[block]);
      for (const WeightId id : sized_.blocks[block].weights) rank.tiers[id] = rank.device_tier();
    }
    std::vector<Tier> tiers = evaluation.tiering.tiers;
    interleave_tiers(groups_, layout, tiers);
    for (std::size_t i = 0; i < tiers.size(); ++i) {
      const WeightGroup& group = groups_.weight_groups[i];
      const int shard = layout.shard_of_block[group.block];
      RankPlan& rank = rank_plan(shard);
      const bool drafts =
          tiers[i] != rank.device_tier() && placements[shard].self_draft_weights > 0;
      for (const WeightId id : group.weights) {
        rank.tiers[id] = tiers[i];
        if (drafts && sized_.singles[id].self_draft_bytes > 0)
          rank.self_draft_weights.push_back(id);
      }
    }
  }

  const Cluster& cluster_;
  Workload workload_;
  const PlanRules& rules_;
  SizedModel sized_;
  ModelGroups groups_;
};

}  // namespace

Plan make_plan(const Model& model, const Cluster& cluster, const Workload& workload,
               const PlanRules& rules) {
  return Planner(model, cluster, workload, rules).plan();
}

Workload within_limits(Workload workload, const Model& model) {
  workload.requests = std::clamp<std::int64_t>(workload.requests, 1, 1 << 30);
  workload.sequences = std::max(workload.sequences, 1);
  const auto limit = [](int& typical, int& longest, int max_tokens) {
    typical = std::clamp(typical, 1, max_tokens);
    longest = std::clamp(longest, typical, max_tokens);
  };
  limit(workload.prompt_tokens, workload.longest_prompt, model.context);
  limit(workload.answer_tokens, workload.longest_answer,
        model.has_encoder() ? model.context : std::max(1, model.context - workload.prompt_tokens));
  return workload;
}

std::optional<PartitionRule> named_map(std::string_view name) {
  if (name == "balanced") return PartitionRule::even;
  if (name == "balanced_low_0") return PartitionRule::even_but_first;
  if (name == "sequential") return PartitionRule::in_order;
  return std::nullopt;
}

}  // namespace spillway
