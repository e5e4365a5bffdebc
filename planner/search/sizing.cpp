#include "planner/search/sizing.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "program/micro_batches.h"

namespace spillway {
namespace {

// Disks and links are shared and their speed varies, so a plan that fits the devices wins unless it
// is far slower.
constexpr double offload_penalty = 1.5;
// The gain from drafting depends on the text, and its memory is spent before that is known.
constexpr double draft_penalty = 1.4;
// Sliding-window layers also hold the tokens of a step, so a longer step must gain this much for
// each.
constexpr double window_penalty_per_token = 0.02 / 4096;

constexpr std::int64_t max_cache_slots = 1 << 22;  // the coordinator's prefix tree grows with them
constexpr int max_cpu_step_tokens = 4096;
constexpr int max_gpu_step_tokens = 8192;
constexpr int min_prefill_step = 192;  // a smaller one would be bound by memory, not by compute
// The decoder's start token and forced tokens, which share a step with their source.
constexpr int opening_tokens = 8;

// For a long file: a little fewer tokens than the running requests could supply. Prefill then
// always waits to fill a step, so all steps take as long, and no rank waits for a longer one.
int even_step_tokens(const Workload& workload, std::int64_t requests, const Pipeline& pipeline) {
  const double round =
      requests * (workload.sequences + 1.0 * workload.prompt_tokens / workload.answer_tokens);
  return std::clamp<double>(0.9 * round / pipeline.steps_in_flight, 1, pipeline.step_tokens);
}

// Enough rows that reading the weights adds under a tenth to their matmuls, on every rank.
int min_micro_batch(const Layout& layout, Precision precision) {
  double balanced = 0;
  for (const RankShard& shard : layout.shards) {
    balanced = std::max(balanced, shard.device.balanced_rows(precision));
  }
  return static_cast<int>(std::min(2.5 * balanced + 1, 1e6));
}

// Numbers of concurrent requests that each divide the workload into equal waves, lowest first.
std::vector<std::int64_t> concurrencies(const Workload& workload) {
  const std::int64_t limit = std::max<std::int64_t>(1, max_cache_slots / typical_slots(workload));
  std::vector<std::int64_t> choices = {1};
  for (std::int64_t waves = divide_up(workload.requests, limit); waves < workload.requests;
       waves += divide_up(waves, 3)) {
    choices.push_back(divide_up(workload.requests, waves));
  }
  std::ranges::sort(choices);
  choices.erase(std::ranges::unique(choices).begin(), choices.end());
  return choices;
}

std::vector<int> step_sizes(const Problem& problem) {
  const Workload& workload = problem.workload;
  const std::int64_t useful =
      workload.requests * std::max(workload.prompt_tokens + 1, workload.sequences);
  std::vector<int> choices = {min_pipeline(problem.sized.model, workload).step_tokens};
  for (int tokens = 64; tokens <= max_gpu_step_tokens && tokens / 2 < useful; tokens *= 2) {
    if (tokens > choices.front()) choices.push_back(tokens);
  }
  return choices;
}

std::vector<Bytes> ring_sizes(const ModelGroups& groups) {
  Bytes layer = 0;
  Bytes head = 0;
  for (const WeightGroup& group : groups.weight_groups) {
    Bytes& largest = group.work.head > 0 ? head : layer;
    if (group.has_matrix()) largest = std::max(largest, group.bytes);
  }
  // Memory is at least four times as fast as streaming, so the third covers a resident group.
  std::vector<Bytes> choices = {0, std::min(layer / 2, 32 * mib), std::max(layer, head) / 4,
                                layer + layer / 4};
  std::ranges::sort(choices);
  return choices;
}

int clamp_to_int(std::int64_t count) {
  return static_cast<int>(std::min<std::int64_t>(count, std::numeric_limits<int>::max()));
}

// The sliding windows of these sequences, and a step's new tokens.
int window_slots_for(const Model& model, std::int64_t sequences, int step_tokens) {
  if (model.window == 0) return std::numeric_limits<int>::max();
  return clamp_to_int(sequences * model.window + step_tokens);
}

}  // namespace

Pipeline min_pipeline(const Model& model, const Workload& workload) {
  const int rows = workload.sequences + opening_tokens;
  return {.step_tokens = (model.has_encoder() ? workload.longest_prompt : 0) + rows,
          .logit_rows = 1,
          .cache_slots = clamp_to_int(workload.request_slots(
              workload.longest_prompt + opening_tokens, workload.longest_answer + 1)),
          .max_window_slots = window_slots_for(model, workload.sequences, rows)};
}

Evaluator::Evaluator(const Problem& problem)
    : problem_(problem),
      concurrencies_(concurrencies(problem.workload)),
      step_sizes_(step_sizes(problem)),
      ring_sizes_(ring_sizes(problem.groups)),
      choices_{static_cast<int>(concurrencies_.size()), problem.cluster.size() > 1 ? 4 : 1,
               static_cast<int>(step_sizes_.size()), static_cast<int>(ring_sizes_.size()),
               problem.may_self_draft ? 2 : 1} {}

Pipeline Evaluator::pipeline_for(const Layout& layout, const Sizing& sizing) const {
  const Model& model = problem_.sized.model;
  const Workload& workload = problem_.workload;
  const std::int64_t requests = concurrencies_[sizing[concurrency_axis]];
  const int ranks = static_cast<int>(layout.shards.size());
  const int half = (ranks + 1) / 2;
  const int in_flight[] = {1, half, ranks, ranks + (model.has_encoder() ? ranks : half)};
  const int max_tokens =
      layout.shards[0].device.is_gpu() ? max_gpu_step_tokens : max_cpu_step_tokens;

  Pipeline pipeline = min_pipeline(model, workload);
  pipeline.steps_in_flight = ranks > 1 ? in_flight[sizing[in_flight_axis]] : 1;
  pipeline.step_tokens =
      std::max(pipeline.step_tokens, std::min(step_sizes_[sizing[tokens_axis]], max_tokens));
  if (sizing != Sizing{}) {
    const int count =
        split_into_micro_batches(pipeline, ranks, requests * workload.sequences).count;
    pipeline.logit_rows = std::min<std::int64_t>(divide_up(requests, count) * workload.sequences,
                                                 pipeline.step_tokens / 4);
  }
  if (requests > 1) {
    pipeline.cache_slots = pipeline.warm_slots =
        std::max<std::int64_t>(pipeline.cache_slots, requests * typical_slots(workload));
  }
  const int draft_rows = sizing[self_draft_axis] * draft_tree_rows;
  pipeline.step_tokens = std::max(pipeline.step_tokens, draft_rows);
  pipeline.logit_rows = std::max(pipeline.logit_rows, draft_rows);
  pipeline.cache_slots += sizing[self_draft_axis] * draft_cache_slots;
  pipeline.max_window_slots =
      window_slots_for(model, requests * workload.sequences, pipeline.step_tokens + draft_rows);
  return pipeline;
}

Evaluation Evaluator::evaluate(const Layout& layout, const Sizing& sizing, bool resident) {
  ++evaluations_;
  const auto& [sized, groups, cluster, workload, may_self_draft] = problem_;
  Evaluation result{.sizing = sizing, .pipeline = pipeline_for(layout, sizing)};
  Pipeline& pipeline = result.pipeline;
  const std::optional<Layout> in_turns = taking_turns(layout, cluster, pipeline);
  PlacedPipeline placed{sized, cluster, in_turns ? *in_turns : layout, pipeline};
  const bool drafts = sizing[self_draft_axis] != 0;
  result.tiering = choose_tiers(placed, groups, {ring_sizes_[sizing[ring_axis]], drafts, resident});
  placed.placements = result.tiering.placements;
  result.shortfalls = MemoryAccount(cluster).add(placed).shortfalls();
  for (const Shortfall& shortfall : result.shortfalls) {
    result.cost.missing += shortfall.needed - shortfall.budget;
  }
  for (std::size_t i = 0; i < layout.shards.size(); ++i) {
    const Memory& weights = placed.placements[i].weights;
    result.offloads |= weights.disk > 0 || (layout.shards[i].device.is_gpu() && weights.cpu > 0);
  }
  if (result.cost.missing > 0) return result;

  const std::int64_t requests = concurrencies_[sizing[concurrency_axis]];
  pipeline.usual_step_tokens = std::max(pipeline.step_tokens, min_prefill_step);
  if (!placed.streams() && sized.model.has_encoder()) {
    // A source is never split, so these steps cannot be made even. More micro-batches fill the
    // gaps.
    pipeline.min_micro_batch = min_micro_batch(placed.layout, sized.precision);
  } else if (!placed.streams() && requests > 1 && workload.requests > 2 * requests) {
    pipeline.usual_step_tokens = even_step_tokens(workload, requests, pipeline);
  }
  const Timing timing = predict_timing(placed, workload);
  result.cost.seconds = (timing.seconds + timing.extra_loading) *
                        (result.offloads ? offload_penalty : 1) * (drafts ? draft_penalty : 1);
  if (sized.model.window > 0)
    result.cost.seconds *= 1 + window_penalty_per_token * pipeline.step_tokens;
  return result;
}

Evaluation Evaluator::best_of_all(const Layout& layout) {
  Evaluation best = evaluate(layout, {});
  for (Sizing sizing{}; best.cost.missing == 0;) {
    std::size_t axis = 0;
    while (axis < sizing.size() && ++sizing[axis] == choices_[axis]) sizing[axis++] = 0;
    if (axis == sizing.size()) break;
    if (Evaluation next = evaluate(layout, sizing); next.cost < best.cost) best = std::move(next);
  }
  return best;
}

// Costs have cliffs, where a layer leaves memory, so each axis is tried from end to end.
Evaluation Evaluator::best_by_axis(const Layout& layout) {
  Evaluation smallest = evaluate(layout, {});
  if (smallest.cost.missing > 0) return smallest;
  Evaluation best = evaluate(layout, {choices_[concurrency_axis] - 1, choices_[in_flight_axis] / 2,
                                      choices_[tokens_axis] - 1, choices_[ring_axis] - 1});
  for (Sizing before{-1}; before != best.sizing;) {
    before = best.sizing;
    for (std::size_t axis = 0; axis < before.size(); ++axis) {
      Sizing sizing = best.sizing;
      for (sizing[axis] = 0; sizing[axis] < choices_[axis]; ++sizing[axis]) {
        Evaluation next = evaluate(layout, sizing);
        if (next.cost < best.cost) best = std::move(next);
      }
    }
  }
  return best.cost < smallest.cost ? best : smallest;
}

Pipeline with_spare_memory(const PlacedPipeline& placed, const Workload& workload) {
  const Model& model = placed.sized.model;
  Pipeline pipeline = placed.pipeline;
  const auto grow = [&](int Pipeline::* size, std::int64_t wanted) {
    const auto fits = [&](int value) {
      Pipeline larger = pipeline;
      larger.*size = value;
      return MemoryAccount(placed.cluster)
          .add({placed.sized, placed.cluster, placed.layout, larger, placed.placements})
          .shortfalls()
          .empty();
    };
    const int limit = static_cast<int>(std::min(wanted, max_cache_slots));
    if (pipeline.*size >= limit) return;
    const auto values = std::views::iota(pipeline.*size + 1, limit + 1);
    pipeline.*size += std::ranges::partition_point(values, fits) - values.begin();
  };

  // A longer source needs both KV cache and step tokens, so they grow in turns.
  const std::int64_t full_context = workload.request_slots(model.context + 1, model.context + 1);
  const std::int64_t longest_step =
      model.has_encoder() ? std::min(model.context, 4096) + workload.sequences + opening_tokens
                          : 256;
  for (std::int64_t tokens = 64; tokens / 2 < longest_step; tokens *= 2) {
    grow(&Pipeline::cache_slots, placed.pipeline.cache_slots + 2 * tokens);
    grow(&Pipeline::step_tokens, std::min(tokens, longest_step));
  }
  pipeline.usual_step_tokens = std::min(pipeline.usual_step_tokens, pipeline.step_tokens);
  grow(&Pipeline::max_window_slots,
       window_slots_for(model, workload.sequences, pipeline.step_tokens));
  grow(&Pipeline::cache_slots, full_context);
  grow(&Pipeline::logit_rows, workload.goal == Workload::Goal::latency ? draft_tree_rows / 2 : 16);
  // Requests may ask for more beams or samples than the workload's.
  const std::int64_t requests = std::max<std::int64_t>(workload.requests, 8);
  grow(&Pipeline::max_window_slots,
       window_slots_for(model, requests * (workload.sequences + 1), pipeline.step_tokens));
  grow(&Pipeline::cache_slots, requests * full_context);
  return pipeline;
}

}  // namespace spillway
