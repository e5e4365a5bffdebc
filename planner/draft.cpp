#include "planner/draft.h"

#include <algorithm>

#include "base/error.h"
#include "base/size.h"
#include "planner/cost_model.h"
#include "program/memory_layout.h"

namespace spillway {
namespace {

// What every rank needs to verify a draft tree.
const Pipeline verifying{.step_tokens = draft_tree_rows, .logit_rows = draft_tree_rows / 4};

void check_match(const Model& model, const Model& draft) {
  if (draft.vocabulary != model.vocabulary) {
    refuse("--draft {} has {} token ids, but {} has {}", draft.name, draft.vocabulary, model.name,
           model.vocabulary);
  }
  if (draft.has_encoder() != model.has_encoder()) {
    refuse("--draft {} and {} must both have an encoder, or neither", draft.name, model.name);
  }
  if (draft.context < model.context) {
    refuse("--draft {} has a context length of {}, less than the {} of {}", draft.name,
           draft.context, model.context, model.name);
  }
}

Plan resident_plan(const Model& draft, const RankDevice& device, const Workload& workload,
                   Precision precision) {
  constexpr int max_requests = 32;  // more than this do not speculate
  constexpr int ample_context = 2048;
  const std::int64_t slots = std::max<std::int64_t>(
      {workload.request_slots(workload.longest_prompt, workload.longest_answer),
       std::min<std::int64_t>(workload.requests, max_requests) * typical_slots(workload),
       std::min(draft.context, ample_context)});
  Pipeline pipeline{
      .step_tokens = 2 * draft_tree_rows + (draft.has_encoder() ? workload.longest_prompt : 0),
      .logit_rows = 16,
      .cache_slots = static_cast<int>(slots) + draft_cache_slots};
  if (draft.has_encoder()) pipeline.stages.push_back({0, 0, draft.encoder_blocks});
  pipeline.stages.push_back({0, draft.encoder_blocks, static_cast<int>(draft.blocks.size())});

  RankPlan rank{.gpu = device.gpu, .threads = device.threads};
  rank.tiers.assign(draft.weights.size(), rank.device_tier());
  return {precision.type, {pipeline}, {rank}, precision.quantization};
}

Bytes workspace_bytes(const Model& model, const Pipeline& pipeline, Precision precision) {
  return MemoryLayout(model, precision.type).workspace_bytes(pipeline, precision);
}

void set_aside(Cluster& cluster, Rank rank, Bytes on_device, Bytes on_host) {
  RankDevice& device = cluster.ranks[rank];
  Bytes& host_budget = cluster.nodes[device.node].cpu;
  (device.is_gpu() ? device.gpu_memory : host_budget) -= on_device;
  host_budget -= on_host;
  if (host_budget <= 0 || device.gpu_memory < 0) {
    refuse("--draft needs {} on rank {}, which leaves nothing of its budget for the model",
           format_size(on_device + on_host), rank);
  }
}

}  // namespace

Bytes draft_bytes(const DraftModel& draft) {
  const Pipeline& pipeline = draft.plan.pipelines.front();
  Bytes bytes = workspace_bytes(draft.model, pipeline, draft.plan.precision());
  for (const Weight& weight : draft.model.weights)
    bytes += resident_bytes(weight, draft.plan.precision());
  return bytes + MemoryLayout(draft.model, draft.plan.type).kv().total(pipeline);
}

Plan make_plan_with_draft(const Model& model, DraftModel& draft, Cluster cluster, Workload workload,
                          PlanRules rules) {
  check_match(model, draft.model);
  workload = within_limits(workload, model);
  const RankDevice device = cluster.ranks.front();
  draft.plan = resident_plan(draft.model, device, workload, rules.precision);
  const Pipeline& drafting = draft.plan.pipelines.front();
  set_aside(cluster, 0, draft_bytes(draft),
            host_overhead_bytes(draft.model, drafting, 1, device.max_threads));

  for (Rank rank = 0; rank < cluster.size(); ++rank) {
    set_aside(cluster, rank, workspace_bytes(model, verifying, rules.precision),
              host_overhead_bytes(model, verifying, cluster.size(), 0));
  }
  workload.longest_answer += draft_cache_slots;
  rules.speculate = false;  // the draft takes the place of 4-bit copies
  Plan plan = make_plan(model, cluster, workload, rules);
  plan.speculate = true;

  Pipeline& pipeline = plan.pipelines.front();
  // The sliding windows kept room for a whole step, which may now become shorter.
  if (model.window > 0) {
    pipeline.max_window_slots -= std::max(0, pipeline.step_tokens - drafting.step_tokens);
  }
  pipeline.step_tokens =
      std::clamp(pipeline.step_tokens, verifying.step_tokens, drafting.step_tokens);
  pipeline.logit_rows = std::max(pipeline.logit_rows, verifying.logit_rows);
  pipeline.cache_slots = std::min(pipeline.cache_slots, drafting.cache_slots);
  pipeline.usual_step_tokens = std::min(pipeline.usual_step_tokens, pipeline.step_tokens);
  pipeline.warm_slots = std::min(pipeline.warm_slots, pipeline.cache_slots);
  draft.plan.ranks.front().threads = plan.ranks.front().threads;
  return plan;
}

}  // namespace spillway
