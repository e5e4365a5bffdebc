#include <algorithm>
#include <nlohmann/json.hpp>

#include "planner/report/phrases.h"
#include "planner/report/plan_fields.h"
#include "planner/report/report.h"
#include "planner/search/sizing.h"

namespace spillway {
namespace {

auto writing_to(Json& object) {
  return [&object](auto value, const PlanField& field) { object[field.key] = value; };
}

Json stages_json(const Report& report) {
  Json stages = Json::array();
  for (std::size_t index = 0; index < report.plan.pipelines.size(); ++index) {
    for (const Stage& stage : report.plan.pipelines[index].stages) {
      stages.push_back({{"pipeline", index},
                        {"rank", stage.rank},
                        {"first_block", stage.first_block},
                        {"end_block", stage.end_block},
                        {"blocks", stage_phrase(report.model, stage)}});
    }
  }
  return stages;
}

Json rank_json(const Report& report, Rank rank) {
  const RankPlan& plan = report.plan.ranks[rank];
  const RankAssessment& assessed = report.assessment.ranks[rank];
  Json json = {{"rank", rank},
               {"node", report.cluster.node_of(rank).name},
               {"host", report.cluster.node_of(rank).host},
               {"pipeline", assessed.pipeline ? Json(*assessed.pipeline) : Json()},
               {"gpu", plan.gpu >= 0 ? Json(plan.gpu) : Json()}};
  visit_rank_fields(plan, writing_to(json));
  json["cpu_budget_source"] = report.cluster.node_of(rank).cpu_source;
  for (const Tier tier : {Tier::gpu, Tier::cpu, Tier::disk}) {
    json["budget"][name_of(tier)] = report.cluster.budget(rank, tier);
    json["use"][name_of(tier)] = assessed.memory.on(tier);
    json["weights"][name_of(tier)] = assessed.memory.weights[tier];
  }
  for (const auto& [name, seconds] : resources) json["busy_seconds"][name] = assessed.busy.*seconds;
  json["stand_ins"] = Json::array();
  for (const WeightId id : plan.self_draft_weights)
    json["stand_ins"].push_back(report.model.weights[id].names[0]);
  Json& offloaded = json["offloaded"] = Json::object();
  for (std::size_t id = 0; id < plan.tiers.size(); ++id) {
    if (plan.tiers[id] == Tier::absent || plan.tiers[id] == plan.device_tier()) continue;
    offloaded[name_of(plan.tiers[id])].push_back(report.model.weights[id].names[0]);
  }
  return json;
}

Json pipeline_json(const Report& report, Pipeline pipeline) {
  Json json;
  pipeline.max_window_slots = pipeline.window_slots();
  visit_pipeline_fields(pipeline, writing_to(json));
  // The longest request needs these slots, with its drafts if there are any. The rest are spare.
  const bool drafts = std::ranges::any_of(pipeline.stages, [&](const Stage& stage) {
    return !report.plan.ranks[stage.rank].self_draft_weights.empty();
  });
  const int longest = min_pipeline(report.model, report.workload).cache_slots;
  json["needed_cache_slots"] =
      std::min(pipeline.cache_slots, longest + (drafts ? draft_cache_slots : 0));
  return json;
}

Json predicted_json(const Report& report) {
  const Assessment& predicted = report.assessment;
  Json changes = Json::array();
  for (const auto& [change, speedup, lossy] : report.advice) {
    changes.push_back({{"change", change}, {"speedup", speedup}, {"lossy", lossy}});
  }
  return {{"seconds", predicted.seconds},
          {"requests_per_second", predicted.requests_per_second},
          {"tokens_per_second", predicted.tokens_per_second},
          {"first_token_seconds", predicted.first_token},
          {"next_token_seconds", predicted.next_token},
          {"concurrency", predicted.concurrency},
          {"bottleneck",
           {{"rank", predicted.bottleneck.rank}, {"resource", predicted.bottleneck.resource}}},
          {"best_change", changes.empty() ? Json() : changes.front()},
          {"changes", changes},
          {"machine_was_busy", report.cluster.was_busy}};
}

}  // namespace

std::string report_json(const Report& report) {
  const auto& [model, cluster, workload, plan, assessment, advice] = report;
  Json json = {{"version", plan_version},
               {"model", model.name},
               {"shape_fingerprint", model.shape_fingerprint},
               {"dtype", name_of(plan.type)},
               {"quantize", name_of(plan.quantization)},
               {"speculate", plan.speculate},
               {"request_memory", plan.request_memory},
               {"workload",
                {{"requests", workload.requests},
                 {"sequences", workload.sequences},
                 {"prompt_tokens", workload.prompt_tokens},
                 {"answer_tokens", workload.answer_tokens}}},
               {"predicted", predicted_json(report)},
               {"device_map", write_device_map(plan, model, cluster)}};
  for (const Pipeline& pipeline : plan.pipelines) {
    json["pipelines"].push_back(pipeline_json(report, pipeline));
  }
  json["stages"] = stages_json(report);
  for (Rank rank = 0; rank < cluster.size(); ++rank)
    json["ranks"].push_back(rank_json(report, rank));
  json["tied"] = Json::array();
  for (const Weight& weight : model.weights) {
    if (weight.names.size() > 1 && !weight.compute) json["tied"].push_back(weight.names);
  }
  json["module_sizes"] = module_sizes(model, plan.type);
  // A folder's name need not be UTF-8.
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace spillway
