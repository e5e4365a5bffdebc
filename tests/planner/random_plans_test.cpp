#include <cmath>

#include "cases.h"
#include "planner/search/search.h"

namespace spillway {
namespace {

using testing::IsEmpty;

std::optional<Plan> plan_if_any(const Case& drawn) {
  try {
    return make_plan(drawn.model, drawn.cluster, drawn.workload, drawn.rules);
  } catch (const Refusal& refusal) {
    EXPECT_THAT(refusal.what(), testing::ContainsRegex("n[0-9]+ is .* short of .* needs at least"));
    return std::nullopt;
  }
}

// Every assignment of block groups to ranks, in any order, with every sizing.
Cost brute_force(const Problem& problem) {
  Cost best{std::numeric_limits<Bytes>::max()};
  Evaluator evaluator(problem);
  std::vector<Rank> ranks(problem.groups.block_groups.size());
  for (std::size_t digit = 0; digit < ranks.size();) {
    const Layout layout = lay_out(problem.sized, problem.cluster, problem.groups.by_block(ranks));
    best = std::min(best, evaluator.best_of_all(layout).cost);
    for (digit = 0; digit < ranks.size() && ++ranks[digit] == problem.cluster.size();)
      ranks[digit++] = 0;
  }
  return best;
}

TEST(RandomPlans, PlaceEveryTensorWithinBudgetsTiesAndNoSplitModules) {
  int planned = 0;
  const int count = case_count(400);
  for (int seed = 0; seed < count; ++seed) {
    std::mt19937 random(seed);
    Case drawn = random_case(random, 24, 8);
    drawn.rules.effort /= 40;
    if (seed % 4 == 0) drawn.rules.rule = static_cast<PartitionRule>(seed / 4 % 3);
    if (seed % 3 == 0) {
      const auto is_attention = [](const auto& module) {
        return module.second.ends_with("Attention");
      };
      drawn.rules.no_split = {std::ranges::find_if(drawn.model.modules, is_attention)->second};
    }
    const std::optional<Plan> plan = plan_if_any(drawn);
    if (!plan) continue;
    ++planned;
    ASSERT_THAT(faults_of(*plan, drawn.model, drawn.cluster, drawn.workload, drawn.rules),
                IsEmpty())
        << "seed " << seed;
  }
  RecordProperty("planned", planned);
  EXPECT_GT(planned, count * 3 / 4);
}

// Draws `count` cases that have this many possible partitions.
void compare_with_brute_force(int count, double min_partitions, double max_partitions,
                              std::int64_t max_requests, int first_seed = 0) {
  double worst = 1;
  for (int seed = first_seed; count > 0; ++seed) {
    std::mt19937 random(seed);
    Case drawn = random_case(random, 8, 4);
    drawn.workload.requests = std::min(drawn.workload.requests, max_requests);
    const SizedModel sized(drawn.model, drawn.rules.precision);
    const ModelGroups groups = group_model(sized, {}, {});
    const double partitions = std::pow(drawn.cluster.size(), groups.block_groups.size());
    if (partitions < min_partitions || partitions > max_partitions) continue;
    --count;
    const Problem problem{sized, groups, drawn.cluster, drawn.workload};
    const Cost best = brute_force(problem);
    const Cost found = search_pipeline(problem, std::nullopt, drawn.rules.effort).evaluation.cost;
    EXPECT_EQ(found.missing == 0, best.missing == 0) << "seed " << seed;
    if (found.missing > 0) continue;
    EXPECT_LE(found.seconds / best.seconds, 1.02) << "seed " << seed;
    worst = std::max(worst, found.seconds / best.seconds);
  }
  testing::Test::RecordProperty("worst_ratio", std::to_string(worst));
}

TEST(RandomPlans, AreWithinTwoPercentOfBruteForceAndFoundWheneverItFindsOne) {
  compare_with_brute_force(case_count(40), 2, 128, 2000);
}

// Here one rank alone is best, but only with sizes that no change of a single size leads to.
TEST(RandomPlans, AreWithinTwoPercentOfBruteForceWhenSizesMustChangeTogether) {
  compare_with_brute_force(1, 2, 128, 2000, /*first_seed=*/278);
}

// Few requests leave few sizes to choose from, which keeps brute force quick.
TEST(RandomPlans, AreWithinTwoPercentOfBruteForceOnThousandsOfPartitions) {
  compare_with_brute_force(case_count(2), 3000, 7000, 6);
}

// Too large for brute force: a plan is known to exist because the budgets are set to fit one.
TEST(RandomPlans, AreFoundWhenBudgetsFitAPlantedPlanToTheByte) {
  for (int seed = 0; seed < case_count(60); ++seed) {
    std::mt19937 random(seed);
    Case drawn = random_case(random, 24, 5);
    const SizedModel sized(drawn.model, drawn.rules.precision);
    const ModelGroups groups = group_model(sized, {}, {});
    std::vector<Rank> ranks;
    while (ranks.size() < groups.block_groups.size())
      ranks.push_back(random() % drawn.cluster.size());
    const Layout layout = lay_out(sized, drawn.cluster, groups.by_block(ranks));

    std::vector<WeightPlacement> placements(layout.shards.size());
    for (const WeightGroup& group : groups.weight_groups) {
      const int shard = layout.shard_of_block[group.block];
      placements[shard].add(group, own_tier(layout.shards[shard].device),
                            layout.shards[shard].device);
    }
    for (Node& node : drawn.cluster.nodes) node.cpu = node.disk = 0;
    for (RankDevice& device : drawn.cluster.ranks) device.gpu_memory = 0;
    const Pipeline pipeline = min_pipeline(drawn.model, drawn.workload);
    for (std::size_t i = 0; i < placements.size(); ++i) {
      const RankShard& shard = layout.shards[i];
      const MemoryUse use =
          memory_use({sized, drawn.cluster, layout, pipeline}, shard, placements[i]);
      drawn.cluster.ranks[shard.rank].gpu_memory = use.on(Tier::gpu);
      drawn.cluster.nodes[shard.device.node].cpu += use.on(Tier::cpu);
    }
    drawn.cluster.nodes[0].cpu += prefix_tree_bytes(pipeline);
    const std::optional<Plan> plan = plan_if_any(drawn);
    EXPECT_TRUE(plan) << "seed " << seed;
    if (!plan) continue;
    EXPECT_THAT(faults_of(*plan, drawn.model, drawn.cluster, drawn.workload, drawn.rules),
                IsEmpty());
  }
}

}  // namespace
}  // namespace spillway
