#include "planner/report/advice.h"

#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "cases.h"

namespace spillway {
namespace {

// What a user gives `plan --cluster`.
struct Inputs {
  Json cluster;
  PlanRules rules;
};

Report report_for(const Model& model, const Workload& workload, const Cluster& cluster,
                  const PlanRules& rules) {
  return make_report(model, cluster, workload, make_plan(model, cluster, workload, rules));
}

Report report_for(const Model& model, const Workload& workload, const Inputs& inputs) {
  return report_for(model, workload, describe_cluster(inputs.cluster), inputs.rules);
}

std::vector<Advice> advice_for(const Report& report, const PlanRules& rules) {
  const auto replan = [&](const Cluster& cluster, const PlanRules& next) {
    return report_for(report.model, report.workload, cluster, next);
  };
  Replanning replanning{.rules = rules, .replan = replan};
  for (const Precision precision : smaller_precisions(rules.precision)) {
    replanning.precisions.push_back({precision, report.cluster});
  }
  return advise(report, replanning);
}

// Edits the cluster file or the options as the advice says.
Inputs following(const std::string& advice, Inputs inputs) {
  Json& node = inputs.cluster["nodes"][0];
  const int cores = node["cores"];
  const auto twice = [&](const char* key, std::int64_t usual = 0) {
    node[key] = 2 * node.value(key, usual);
  };
  Precision& precision = inputs.rules.precision;
  const std::map<std::string, std::function<void()>> edits = {
      {"twice the cores", [&] { twice("cores"); }},
      {"twice the cpu memory", [&] { twice("cpu"); }},
      {"CPUs with twice the arithmetic speed",
       [&] { node["cpu_tflops"] = 2 * node.value("cpu_tflops", 0.1 * cores); }},
      {"twice the memory bandwidth",
       [&] { twice("cpu_memory_speed", std::min(cores, 16) * 8'000'000'000); }},
      {"disks that read twice as fast", [&] { twice("disk_speed", 2'000'000'000); }},
      {"twice the speed from host memory to GPU", [&] { twice("upload_speed", 20'000'000'000); }},
      {"GPUs that are twice as fast",
       [&] {
         twice("gpu_tflops", 200);
         twice("gpu_memory_speed", 1'400'000'000'000);
       }},
      {"twice the GPU memory",
       [&] {
         for (Json& memory : node["gpus"]) memory = 2 * memory.get<Bytes>();
       }},
      {"a network with twice the speed and half the latency",
       [&] { inputs.cluster.update({{"network_speed", "2.5GB"}, {"network_latency", 75e-6}}); }},
      {"--no-split Linear", [&] { inputs.rules.no_split = {"Linear"}; }},
      {"--device-map auto", [&] { inputs.rules.rule.reset(); }},
      {"--dtype bfloat16", [&] { precision.type = DType::bfloat16; }},
      {"--quantize int8", [&] { precision.quantization = Quantization::int8; }},
      {"--quantize int4", [&] { precision.quantization = Quantization::int4; }}};
  edits.at(advice)();
  return inputs;
}

Json random_cluster(std::mt19937& random, Bytes model) {
  const int count = 1 + random() % 3;
  const auto memory = [&]() -> Bytes {
    return 256 * mib + model * (2 + random() % 14) / 8 / count;
  };
  Json node = {{"count", count}, {"cpu", memory()}, {"disk", "1TB"}, {"cores", 1 + random() % 40}};
  if (random() % 3 == 0) node["gpus"] = Json::array({memory()});
  if (random() % 4 == 0) node["cpu_tflops"] = 0.5;
  if (random() % 4 == 0) node["cpu_memory_speed"] = 30'000'000'000;
  return {{"nodes", Json::array({node})}};
}

TEST(Advice, EqualsWhatPlanningTheChangeGives) {
  std::set<std::string> seen;
  for (int seed = 0; seed < case_count(30); ++seed) {
    std::mt19937 random(seed);
    const Case drawn = random_case(random, 8, 1);
    Inputs inputs{random_cluster(random, model_bytes(drawn.model, drawn.rules.precision)),
                  drawn.rules};
    inputs.rules.effort /= 200;
    if (seed % 5 == 0) inputs.rules.rule = PartitionRule::in_order;
    const Report report = report_for(drawn.model, drawn.workload, inputs);
    for (const Advice& advice : advice_for(report, inputs.rules)) {
      seen.insert(advice.change);
      const Report next = report_for(drawn.model, drawn.workload, following(advice.change, inputs));
      EXPECT_NEAR(report.assessment.seconds / next.assessment.seconds / advice.speedup, 1, 1e-6)
          << "seed " << seed << ": " << advice.change;
    }
  }
  EXPECT_THAT(seen, testing::IsSupersetOf({"twice the cores", "twice the cpu memory",
                                           "--quantize int4", "GPUs that are twice as fast"}));
}

TEST(Advice, ForOneRequestOnManyCoresIsSmallerWeightsOrFasterMemoryAndNotMoreCores) {
  const Model model = llama(16, 4096);
  const Inputs inputs{Json::parse(R"({"nodes": [{"count": 4, "cpu": "64GiB", "cores": 32}]})"),
                      {.precision = DType::bfloat16, .effort = 100'000}};
  Report report = report_for(model,
                             {.requests = 1,
                              .prompt_tokens = 16,
                              .answer_tokens = 256,
                              .longest_prompt = 16,
                              .longest_answer = 256},
                             inputs);
  report.advice = advice_for(report, inputs.rules);
  EXPECT_THAT(report.advice,
              testing::Each(testing::Field(&Advice::change, testing::Ne("twice the cores"))));
  EXPECT_THAT(report_text(report),
              testing::ContainsRegex(
                  "--quantize int4 would .* less accuracy; twice the memory bandwidth, "));
}

}  // namespace
}  // namespace spillway
