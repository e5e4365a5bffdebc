#include "planner/device_map.h"

#include <nlohmann/json.hpp>

#include "cases.h"
#include "planner/budget.h"
#include "planner/report/report.h"

namespace spillway {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

constexpr Workload few{.requests = 4};

Cluster two_gpus() {
  return cluster_of(R"({"gpus": ["40GB", "40GB"], "cpu": "80GB", "disk": "200GB"})");
}

Plan plan_by_map(const Model& model, const Cluster& cluster, const std::string& map,
                 std::vector<std::string> no_split = {}) {
  const PlanRules rules{.no_split = std::move(no_split),
                        .places = read_device_map(Json::parse(map), model, cluster)};
  Plan plan = make_plan(model, cluster, few, rules);
  EXPECT_THAT(faults_of(plan, model, cluster, few, rules), IsEmpty());
  return plan;
}

std::vector<Rank> ranks_of(const Plan& plan) {
  std::vector<Rank> ranks;
  for (const Stage& stage : plan.pipelines[0].stages) ranks.push_back(stage.rank);
  return ranks;
}

TEST(DeviceMap, TheMostSpecificKeyWinsAndAMapMayReturnToAnEarlierDevice) {
  const Plan plan = plan_by_map(llama(3), two_gpus(),
                                R"({"": 0, "model.layers.1": "cuda:1", "model.rotary_emb": 1})");
  EXPECT_EQ(ranks_of(plan), std::vector({0, 1, 0}));
}

TEST(DeviceMap, BareNumbersCountGpusAcrossTheCluster) {
  const Cluster cluster =
      cluster_of(R"({"cpu": "9GB"}, {"count": 2, "gpus": ["9GB"], "cpu": "9GB"})");
  EXPECT_EQ(ranks_of(plan_by_map(llama(2), cluster, R"({"": 1, "lm_head": "0/cpu"})")),
            std::vector({2, 0}));
}

TEST(DeviceMap, ARankWithAutoLeavesTheTierToThePlanner) {
  const Model model = llama(8);
  const Plan plan =
      plan_by_map(model, cpu_nodes({gib, model_bytes(model) / 2}, gib), R"({"": "1/auto"})");
  EXPECT_GT(bytes_on(plan, model, Tier::disk, 1), model_bytes(model) / 2);
  EXPECT_GT(bytes_on(plan, model, Tier::cpu, 1), model_bytes(model) / 8);
}

TEST(DeviceMap, ListsEveryProblemWithTheNearestRealName) {
  const auto map = R"({"model.embed_tokens": 0, "model.layer.0": 0, "model.layers.1": 0,
                       "model.layers.1.mlp.up_proj": 1, "model.norm": 7, "lm_head": "tpu"})";
  EXPECT_THAT([&] { plan_by_map(llama(2), two_gpus(), map); },
              refuses_with("'model.layer.0' is not in this model; did you mean 'model.layers.0'",
                           "'model.layers.0' has no place", "there is no GPU 7",
                           "'tpu' is not a place", "model.layers.1.mlp.up_proj.weight on rank 1"));
}

TEST(DeviceMap, RefusesPlacesThatDoNotExist) {
  const Cluster cluster = cpu_nodes({gib}, gib);
  for (const char* place :
       {"0", R"("0/gpu")", R"("1/cpu")", R"("0/")", "-1", "0.5", "null", "[]", R"("meta")"}) {
    EXPECT_THROW(plan_by_map(llama(1), cluster, fmt::format(R"({{"": {}}})", place)), Refusal)
        << place;
  }
}

TEST(DeviceMap, RefusesASplitTieByNameAndLetsATiedNameFollowItsGroup) {
  const Model model = opt_350m();
  const Cluster cluster = cpu_nodes({8 * gib}, 8 * gib);
  EXPECT_THAT(
      [&] { plan_by_map(model, cluster, R"({"model.decoder": "cpu", "lm_head": "disk"})"); },
      refuses_with(R"(model.decoder.embed_tokens.weight on "cpu")", R"(lm_head.weight on "disk")",
                   "give them the same place"));
  const Plan plan =
      plan_by_map(model, cluster, R"({"decoder": "cpu", "decoder.embed_tokens": "disk"})");
  EXPECT_EQ(bytes_on(plan, model, Tier::disk), 50272 * 512 * 4);
}

TEST(DeviceMap, MayMixTiersInALayerUnlessNoSplitForbidsIt) {
  const auto map = R"({"": 0, "model.layers.0.mlp.up_proj": "cpu"})";
  const Model model = llama(2);
  EXPECT_EQ(bytes_on(plan_by_map(model, two_gpus(), map), model, Tier::cpu), 768 * 256 * 4);
  EXPECT_THAT([&] { plan_by_map(model, two_gpus(), map, {"LlamaMLP"}); },
              refuses_with("keeps each LlamaMLP whole", "up_proj.weight on cpu"));
}

TEST(DeviceMap, WrittenMapsAreShortAndReadBackAsTheSamePlaces) {
  const auto map = Json::parse(R"({"model.embed_tokens": "disk", "model.layers.0": 0,
      "model.layers.1": "cpu", "model.layers.2": 1, "model.norm": 1, "lm_head": 1})");
  const Model model = llama(3);
  EXPECT_EQ(write_device_map(plan_by_map(model, two_gpus(), map.dump()), model, two_gpus()), map);
  EXPECT_EQ(write_device_map(plan_by_map(model, two_gpus(), R"({"": 1})"), model, two_gpus()),
            Json({{"", 1}}));
}

TEST(DeviceMap, RandomPlansFeedBackAsMapsAndAsSavedPlans) {
  for (int seed = 0; seed < case_count(60); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    auto [model, cluster, workload, rules] = random_case(random, 10, 4);
    for (Node& node : cluster.nodes) node.cpu += 64 * mib;
    for (Node& node : cluster.nodes) node.disk = 1000 * gib;
    for (RankDevice& device : cluster.ranks) device.gpu_memory += device.is_gpu() ? 64 * mib : 0;
    rules.effort /= 40;
    const Report report =
        make_report(model, cluster, workload, make_plan(model, cluster, workload, rules));
    for (Rank rank = 0; rank < cluster.size(); ++rank) {
      for (const Tier tier : {Tier::gpu, Tier::cpu, Tier::disk}) {
        EXPECT_EQ(report.assessment.ranks[rank].memory.on(tier),
                  held_bytes(model, report.plan, rank)[tier] +
                      (rank == 0 && tier == Tier::cpu ? coordinator_bytes(report.plan) : 0));
      }
    }
    const Json saved = Json::parse(report_json(report));
    const Plan read = read_saved_plan(saved, model, cluster);
    EXPECT_EQ(Json::parse(report_json(make_report(model, cluster, workload, read))), saved);

    rules.places = read_device_map(saved["device_map"], model, cluster);
    EXPECT_THAT(
        faults_of(make_plan(model, cluster, workload, rules), model, cluster, workload, rules),
        IsEmpty());
  }
}

TEST(SavedPlan, IsRefusedForAnotherModelOrClusterOrWhenEditedBadly) {
  const Model model = llama(4);
  const Cluster cluster = cpu_nodes({model_bytes(model) / 2}, gib);
  const Json saved = Json::parse(
      report_json(make_report(model, cluster, few, make_plan(model, cluster, few, {}))));
  EXPECT_THAT([&] { read_saved_plan(saved, llama(5), cluster); }, refuses_with("another model"));
  EXPECT_THAT([&] { read_saved_plan(saved, model, two_gpus()); }, refuses_with("another cluster"));
  const Cluster smaller = cpu_nodes({model_bytes(model) / 4}, gib);
  EXPECT_THAT([&] { make_report(model, smaller, few, read_saved_plan(saved, model, smaller)); },
              refuses_with("short of cpu memory"));
  for (const char* field : {"/version", "/dtype", "/stages/0/rank", "/stages/0/end_block",
                            "/stages", "/pipelines/0/step_tokens", "/ranks/0/ring_pages",
                            "/ranks/0/page_bytes", "/ranks/0/offloaded/disk/0"}) {
    for (const Json& value : {Json(-3), Json("x"), Json(1e30)}) {
      Json edited = saved;
      edited[Json::json_pointer(field)] = value;
      EXPECT_THROW(read_saved_plan(edited, model, cluster), Refusal) << field << " = " << value;
    }
  }
}

TEST(SavedPlan, GivesUpSpareKvCacheWhenThereIsLessMemoryButKeepsWhatItNeeds) {
  const Model model = llama(4, 1024);
  const Cluster before = cpu_nodes({model_bytes(model) * 5 / 4}, 0);
  const Report made = make_report(model, before, few, make_plan(model, before, few, {}));
  Json saved = Json::parse(report_json(made));
  const Cluster after = cpu_nodes({made.assessment.ranks[0].memory.on(Tier::cpu) - mib}, 0);
  const auto load = [&] {
    return make_report(model, after, few, read_saved_plan(saved, model, after)).plan;
  };
  const Plan plan = load();
  EXPECT_THAT(faults_of(plan, model, after, few, {}), testing::IsEmpty());
  const int slots = made.plan.pipelines[0].cache_slots;
  EXPECT_THAT(plan.pipelines[0].cache_slots,
              testing::AllOf(testing::Lt(slots), testing::Gt(slots / 2)));

  saved["pipelines"][0]["needed_cache_slots"] = slots;
  EXPECT_THAT(load, refuses_with("short of cpu memory"));
}

TEST(Report, NamesTheBottleneckAndSaysThatItIsPredicted) {
  Model model = llama(16, 2048);
  model.name = "<b>&";
  const Cluster cluster = cpu_nodes({model_bytes(model) * 6 / 10}, 100 * gib);
  const Report report = make_report(model, cluster, few, make_plan(model, cluster, few, {}));
  EXPECT_THAT(report_text(report),
              testing::AllOf(HasSubstr("embedding, layers 0-15, norm, head"),
                             HasSubstr("reading the disk on rank 0"),
                             HasSubstr("predicted, not measured:\nthroughput")));
  EXPECT_THAT(report_page(report),
              testing::AllOf(HasSubstr("are predicted"), HasSubstr("&lt;b&gt;&amp;"),
                             testing::Not(HasSubstr("<b>&"))));
}

TEST(Budget, KeysComeInAnyOrderAndSpelling) {
  for (const char* text :
       {"cpu=8GiB,1=2GB,gpu=1gb,disk=0", "disk=0, gpu = 1G,cuda:1=2 GB,cpu=8gib"}) {
    Cluster cluster = two_gpus();
    apply_budget(parse_budget(text), cluster);
    EXPECT_EQ(cluster.budget(0, Tier::gpu), 1'000'000'000);
    EXPECT_EQ(cluster.budget(1, Tier::gpu), 2'000'000'000);
    EXPECT_EQ(cluster.budget(1, Tier::cpu), 8 * gib);
    EXPECT_EQ(cluster.budget(0, Tier::disk), 0);
  }
}

TEST(Budget, RefusesByName) {
  for (const auto& [text, named] : std::map<std::string, std::string>{{"cpu=GiB", "'GiB'"},
                                                                      {"cpu=-1GB", "'-1GB'"},
                                                                      {"cpu=1MiBGiB", "'1MiBGiB'"},
                                                                      {"8GiB", "'8GiB'"},
                                                                      {"ram=1GB", "'ram'"},
                                                                      {"0=1GB,cuda:0=2GB", "twice"},
                                                                      {"2=1GB", "no GPU 2"}}) {
    Cluster cluster = two_gpus();
    const std::string& option = text;
    EXPECT_THAT([&] { apply_budget(parse_budget(option), cluster); }, refuses_with(named));
  }
}

TEST(ClusterFile, RefusesWhatItWouldOtherwiseGuess) {
  EXPECT_THAT([] { cluster_of(R"({"cpu": "1GB", "gpu": ["1GB"]})"); },
              refuses_with("did you mean 'gpus'"));
  for (const char* nodes :
       {"", "{}", "3", R"({"cpu": "1GB", "gpus": "1GB"})", R"({"cpu": "1GB", "count": 1e9})",
        R"({"cpu": "1GB", "disk_speed": 0})", R"({"cpu": "1GB", "cores": 1.5})"}) {
    EXPECT_THROW(cluster_of(nodes), Refusal) << nodes;
  }
}

}  // namespace
}  // namespace spillway
