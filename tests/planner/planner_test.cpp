#include "planner/planner.h"

#include <nlohmann/json.hpp>
#include <set>

#include "cases.h"
#include "planner/report/report.h"

namespace spillway {
namespace {

using testing::Each;
using testing::IsEmpty;

constexpr Bytes roomy = 100 * gib;
constexpr Workload one_request{.goal = Workload::Goal::latency,
                               .requests = 1,
                               .prompt_tokens = 16,
                               .answer_tokens = 16,
                               .longest_prompt = 16,
                               .longest_answer = 16};

Plan checked_plan(const Model& model, const Cluster& cluster, const Workload& workload,
                  const PlanRules& rules = {}) {
  Plan plan = make_plan(model, cluster, workload, rules);
  EXPECT_THAT(faults_of(plan, model, cluster, workload, rules), IsEmpty());
  return plan;
}

Bytes layer_bytes(const Model& model) {
  return module_sizes(model, DType::float32).at("model.layers.0");
}

TEST(Planner, KeepsAModelThatFitsResidentAndGivesSpareMemoryToTheKvCache) {
  const Model model = m2m100(3);
  const Plan plan = checked_plan(model, cpu_nodes({roomy}, roomy), one_request);
  EXPECT_EQ(bytes_on(plan, model, Tier::disk), 0);
  EXPECT_EQ(plan.ranks[0].ring_pages, 0);
  EXPECT_GE(plan.pipelines[0].cache_slots, 2 * model.context);
  EXPECT_GT(plan.pipelines[0].step_tokens, model.context);
}

TEST(Planner, PagesAnUntiedTableFirstAndTheEncoderBeforeTheDecoder) {
  const Model decoder = llama(8, 1024, 30000);
  const Plan plan =
      checked_plan(decoder, cpu_nodes({model_bytes(decoder) - 50 * mib}, roomy), one_request);
  EXPECT_EQ(bytes_on(plan, decoder, Tier::disk), 30000 * 1024 * 4);

  const Model both = m2m100(8, 1024);
  const Plan paged = checked_plan(both, cpu_nodes({model_bytes(both) * 3 / 4}, roomy), one_request);
  EXPECT_GT(bytes_on(paged, both, Tier::disk), 0);
  for (std::size_t id = 0; id < both.weights.size(); ++id) {
    if (paged.ranks[0].tiers[id] != Tier::disk) continue;
    EXPECT_THAT(both.weights[id].names[0], testing::HasSubstr("encoder"));
  }
}

TEST(Planner, SpreadsResidentLayersBetweenPagedOnes) {
  const Model model = llama(24, 512, 64);
  const Plan plan = checked_plan(model, cpu_nodes({model_bytes(model) * 3 / 5}, roomy), one_request,
                                 {.speculate = false});
  std::string layers;
  for (const Block& block : model.blocks) {
    const auto* feed_forward = std::get_if<FeedForward>(&block.operation);
    if (feed_forward)
      layers += plan.ranks[0].tiers[feed_forward->mlp.up.weight] == Tier::disk ? 'd' : 'r';
  }
  EXPECT_THAT(layers, testing::Not(testing::ContainsRegex("ddd|rrr")));
}

TEST(Planner, EveryBudgetPlansOrNamesTheMinimumAndEveryPlanFeedsBackAsAMap) {
  const Model model = llama(6, 1024);
  const Bytes layer = layer_bytes(model);
  std::optional<Bytes> min_budget;
  for (Bytes budget = layer / 32; budget <= 3 * layer; budget += layer / 16) {
    const Cluster cluster = cpu_nodes({budget}, roomy);
    if (!min_budget) {
      try {
        make_plan(model, cluster, one_request, {});
        FAIL() << "a thirty-second of a layer was enough";
      } catch (const Refusal& refusal) {
        const std::string message = refusal.what();
        min_budget = std::stoll(message.substr(message.find("cpu=") + 4));
      }
    }
    if (budget < *min_budget) continue;
    const Json map = write_device_map(checked_plan(model, cluster, one_request), model, cluster);
    checked_plan(model, cluster, one_request, {.places = read_device_map(map, model, cluster)});
  }
  EXPECT_LT(*min_budget, layer / 2);
  checked_plan(model, cpu_nodes({*min_budget}, roomy), one_request);
  EXPECT_THAT([&] { make_plan(model, cpu_nodes({*min_budget - 1}, roomy), one_request, {}); },
              refuses_with("node0 is 1 B short of cpu memory"));
}

TEST(Planner, SelfDraftsOnlyForOneSequenceThatWouldWaitForTheDisk) {
  const Model model = m2m100(12, 2048);
  const Cluster tight = cpu_nodes({model_bytes(model) / 5}, roomy);
  Workload one = one_request;
  one.answer_tokens = one.longest_answer = 100;
  const Plan plan = checked_plan(model, tight, one);
  std::set<WeightId> needed;
  for (WeightId id = 0; id < std::ssize(model.weights); ++id) {
    const std::string& name = model.weights[id].names[0];
    const bool for_sources = name.starts_with("model.encoder") ||
                             name.ends_with("encoder_attn.k_proj.weight") ||
                             name.ends_with("encoder_attn.v_proj.weight");
    if (plan.ranks[0].tiers[id] == Tier::disk && !for_sources) needed.insert(id);
  }
  EXPECT_THAT(needed, testing::Not(IsEmpty()));
  EXPECT_THAT(plan.ranks[0].self_draft_weights, testing::UnorderedElementsAreArray(needed));

  EXPECT_THAT(checked_plan(model, tight, one, {.speculate = false}).ranks[0].self_draft_weights,
              IsEmpty());
  EXPECT_THAT(checked_plan(model, cpu_nodes({roomy}, 0), one).ranks[0].self_draft_weights,
              IsEmpty());
  one.sequences = 4;
  EXPECT_THAT(checked_plan(model, tight, one).ranks[0].self_draft_weights, IsEmpty());
}

TEST(Planner, QuantisedWeightsFitWhereOthersWouldBePaged) {
  const Model model = llama(8, 1024);
  const Cluster cluster = cpu_nodes({model_bytes(model) / 3}, 0);
  EXPECT_THROW(make_plan(model, cluster, one_request, {}), Refusal);
  const Plan plan = checked_plan(model, cluster, one_request,
                                 {.precision = {DType::float32, Quantization::int8}});
  EXPECT_EQ(plan.quantization, Quantization::int8);
}

TEST(Planner, ADiskBudgetLimitsPaging) {
  const Model model = llama(6);
  const Bytes half = model_bytes(model) / 2;
  EXPECT_THAT([&] { make_plan(model, cpu_nodes({half}, 0), one_request, {}); },
              refuses_with("short of cpu memory"));
  EXPECT_THAT([&] { make_plan(model, cpu_nodes({half}, half / 2), one_request, {}); },
              refuses_with("short of disk"));
}

TEST(Planner, UsesADeviceThatIsTooSmallForTheEmbedding) {
  const Model model = llama(4, 1024, 120000, true);
  const Bytes layer = layer_bytes(model);
  ASSERT_GT(model_bytes(model), 14 * layer);
  const Cluster cluster = cluster_of(
      fmt::format(R"({{"gpus": [{}, {}], "cpu": "8GB", "disk": "8GB"}})", 5 * layer, 12 * layer));
  const Plan plan = checked_plan(model, cluster, one_request);
  EXPECT_GT(layers_on(plan, model, 0), 0);
  EXPECT_EQ(bytes_on(plan, model, Tier::cpu) + bytes_on(plan, model, Tier::disk), 0);
}

TEST(Planner, SplitsSevenLayersToFitUnequalRanksUnderEveryNamedMap) {
  const Model model = llama(7, 1024, 64);
  const Bytes unit = layer_bytes(model) * 21 / 10;
  for (const char* name : {"auto", "balanced", "balanced_low_0", "sequential"}) {
    for (const Rank large : {0, 1}) {
      const Cluster cluster =
          cpu_nodes({large == 0 ? 3 * unit : unit, large == 1 ? 3 * unit : unit}, 0);
      const Plan plan = checked_plan(model, cluster, one_request, {.rule = named_map(name)});
      EXPECT_GE(layers_on(plan, model, large), 5) << name;
    }
  }
}

TEST(Planner, NamedMapsMeanWhatTheyDoInAccelerate) {
  const Model model = llama(6);
  const auto layers = [&](const char* name) {
    const Plan plan =
        checked_plan(model, cpu_nodes({roomy, roomy, roomy}, 0), {}, {.rule = named_map(name)});
    return std::vector{layers_on(plan, model, 0), layers_on(plan, model, 1),
                       layers_on(plan, model, 2)};
  };
  EXPECT_EQ(layers("balanced"), std::vector({2, 2, 2}));
  EXPECT_EQ(layers("balanced_low_0"), std::vector({0, 3, 3}));
  EXPECT_EQ(layers("sequential"), std::vector({6, 0, 0}));
}

TEST(Planner, GivesEachRankASliceOfTheEncoderAndOfTheDecoder) {
  const Model model = m2m100(12, 1024);
  const Bytes memory = model_bytes(model) * 9 / 10;
  const Plan plan = checked_plan(model, cpu_nodes({memory, memory}, 0), {.requests = 64});
  std::set<std::pair<Rank, bool>> slices;
  for (const Stage& stage : plan.pipelines[0].stages) {
    if (stage.end_block - stage.first_block >= 8)
      slices.emplace(stage.rank, stage.first_block < model.encoder_blocks);
  }
  EXPECT_EQ(slices.size(), 4);
  EXPECT_GE(plan.pipelines[0].steps_in_flight, 2);
}

TEST(Planner, KeepsTheStepsOfALongFileSmallerThanItsKvCacheCouldFill) {
  const Model model = llama(8, 1024);
  const Bytes memory = model_bytes(model) * 3 / 4;
  const Cluster cluster = cpu_nodes({memory, memory}, 0);
  const Workload file{.requests = 100'000};  // with prompts as long as the answers
  const Plan plan = checked_plan(model, cluster, file);
  const Pipeline& pipeline = plan.pipelines[0];
  ASSERT_GT(pipeline.steps_in_flight, 1);
  EXPECT_LT(pipeline.usual_step_tokens * pipeline.steps_in_flight,
            2 * assess(model, cluster, file, plan).concurrency);
}

TEST(Planner, PredictsWithTheSchedulersExtraMicroBatches) {
  const Model model = m2m100(12, 1024);
  const Cluster cluster = cpu_nodes({roomy, roomy}, 0);
  const Workload workload{.requests = 64};
  Plan plan = checked_plan(model, cluster, workload, {.rule = PartitionRule::even});
  plan.pipelines[0].steps_in_flight = 4;
  const auto reading_weights = [&](int min_micro_batch) {
    plan.pipelines[0].min_micro_batch = min_micro_batch;
    return assess(model, cluster, workload, plan).ranks[0].busy.memory;
  };
  EXPECT_EQ(reading_weights(64), reading_weights(0));
  EXPECT_GT(reading_weights(16), reading_weights(0));
}

TEST(Planner, DoesNotShrinkPagesToKeepOneMoreLayerWhenArithmeticHidesTheDisk) {
  const Model model = m2m100(12, 1024);
  for (int tenths = 6; tenths < 9; ++tenths) {
    Cluster cluster = cpu_nodes({model_bytes(model) * tenths / 10}, roomy);
    cluster.nodes[0].disk_speed = 1e11;
    const Plan plan = checked_plan(model, cluster, {.requests = 32});
    EXPECT_GT(plan.ranks[0].page_bytes, 2 * mib) << tenths;
  }
}

TEST(Planner, LeavesOutARankThatWouldSlowTheRest) {
  const Model model = llama(8, 1024);
  Cluster cluster = cpu_nodes({roomy, roomy}, 0);
  cluster.ranks[0].flops /= 100;
  cluster.ranks[0].memory_speed /= 100;
  const Plan plan = checked_plan(model, cluster, {});
  ASSERT_EQ(plan.pipelines.size(), 1);
  EXPECT_THAT(plan.ranks[0].tiers, Each(Tier::absent));
}

TEST(Planner, GivesAnIdleRanksCoresToItsNeighbour) {
  Cluster cluster = cpu_nodes({roomy}, 0);
  cluster.ranks[0].threads = 1;
  cluster.ranks.push_back(cluster.ranks[0]);
  const Plan plan = checked_plan(llama(8, 1024), cluster, one_request);
  ASSERT_EQ(plan.pipelines[0].stages.size(), 1);
  EXPECT_EQ(plan.ranks[plan.pipelines[0].stages[0].rank].threads, 2);
}

TEST(Planner, RanksOfAHostThatTakeTurnsEachUseAllOfItsCores) {
  Cluster cluster = cpu_nodes({roomy}, 0);
  cluster.ranks[0].threads = 1;
  cluster.ranks.push_back(cluster.ranks[0]);
  const Plan plan =
      checked_plan(llama(8, 1024), cluster, one_request, {.rule = PartitionRule::even});
  ASSERT_EQ(plan.pipelines[0].steps_in_flight, 1);
  for (const RankPlan& rank : plan.ranks) EXPECT_EQ(rank.threads, 2);
}

TEST(Planner, ReplicatesAModelThatFitsMoreThanOnceUnlessOneRequestIsWaiting) {
  const Model model = llama(8, 1024);
  const Cluster cluster = cpu_nodes({roomy, roomy, roomy}, 0);
  EXPECT_EQ(checked_plan(model, cluster, {.requests = 3000}).pipelines.size(), 3);
  EXPECT_EQ(checked_plan(model, cluster, one_request).pipelines.size(), 1);
}

TEST(Planner, ChargesRankZeroForThePrefixTreesOfPipelinesThatRunElsewhere) {
  const Model model = llama(8, 1024);
  for (const auto& memories : {std::vector{mib, roomy}, std::vector{mib, roomy, roomy, roomy}}) {
    const Cluster cluster = cpu_nodes(memories, 0);
    const Plan plan = checked_plan(model, cluster, {.requests = 3000});
    EXPECT_EQ(plan.pipelines.size(), memories.size() - 1);
    EXPECT_THAT(assess(model, cluster, {}, plan).ranks[0].memory.on(Tier::cpu),
                testing::AllOf(testing::Gt(mib * 9 / 10), testing::Le(mib)));
  }
}

TEST(Planner, UsesVirtualStagesSoThatOneRequestKeepsEveryDiskReading) {
  const Model model = llama(32, 2048);
  const Bytes memory = model_bytes(model) / 8;
  const Cluster two = cpu_nodes({memory, memory}, roomy);
  const Plan plan = checked_plan(model, two, one_request, {.speculate = false});
  EXPECT_GT(plan.pipelines[0].stages.size(), 8);
  const Plan halves =
      checked_plan(model, two, one_request, {.speculate = false, .rule = PartitionRule::even});
  EXPECT_LT(1.4 * assess(model, two, one_request, plan).seconds,
            assess(model, two, one_request, halves).seconds);
}

TEST(Planner, KeepsTheRanksOfAHostAdjacentInThePipeline) {
  const Model model = llama(16, 1024);
  Cluster cluster = cpu_nodes({model_bytes(model), model_bytes(model)}, 0);
  cluster.ranks.insert(cluster.ranks.end(), {cluster.ranks[0], cluster.ranks[1]});
  const Plan plan = checked_plan(model, cluster, one_request, {.rule = PartitionRule::even});
  std::vector<int> nodes;
  for (const Stage& stage : plan.pipelines[0].stages) {
    if (stage.end_block - stage.first_block >= 8) nodes.push_back(cluster.ranks[stage.rank].node);
  }
  EXPECT_THAT(nodes, testing::ElementsAre(0, 0, 1, 1));
}

TEST(Planner, AFinerNoSplitClassDividesALayerBetweenAttentionAndFeedForward) {
  const Model model = llama(1, 1024, 64);
  const Bytes memory = layer_bytes(model) * 9 / 10;
  const Cluster cluster = cpu_nodes({memory, memory}, 0);
  EXPECT_THAT([&] { make_plan(model, cluster, one_request, {}); }, refuses_with("short of cpu"));
  const Plan plan = checked_plan(model, cluster, one_request, {.no_split = {"LlamaAttention"}});
  EXPECT_EQ(layers_on(plan, model, 0) + layers_on(plan, model, 1), 2);
  EXPECT_THAT([&] { make_plan(model, cluster, one_request, {.no_split = {"LamaAttention"}}); },
              refuses_with("LlamaAttention"));
}

TEST(Planner, PagingSingleMatricesKeepsOnlyWhatEveryTokenReads) {
  const Model model = m2m100(12, 2048);
  const Cluster cluster = cpu_nodes({model_bytes(model) / 3}, roomy);
  const Plan plan =
      checked_plan(model, cluster, one_request, {.speculate = false, .no_split = {"Linear"}});
  for (std::size_t id = 0; id < model.weights.size(); ++id) {
    if (!model.weights[id].names[0].ends_with("encoder_attn.k_proj.weight")) continue;
    EXPECT_EQ(plan.ranks[0].tiers[id], Tier::disk);
  }
  const Plan layers = checked_plan(model, cluster, one_request, {.speculate = false});
  EXPECT_LT(1.1 * assess(model, cluster, one_request, plan).seconds,
            assess(model, cluster, one_request, layers).seconds);
}

TEST(Planner, Plans405BillionParametersOn512Gpus) {
  const Model model = llama_405b();
  const Cluster cluster = cluster_of(
      R"({"count": 64, "cpu": "1TB", "gpus": ["80GB", "80GB", "80GB", "80GB", "80GB", "80GB", "80GB", "80GB"]})");
  const Plan plan =
      checked_plan(model, cluster, {.requests = 100'000}, {.precision = DType::bfloat16});
  EXPECT_GT(plan.pipelines.size(), 8);
  EXPECT_EQ(bytes_on(plan, model, Tier::cpu), 0);
}

}  // namespace
}  // namespace spillway
