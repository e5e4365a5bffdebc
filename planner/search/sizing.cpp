#include "planner/search/sizing.h"

#include <algorithm>
#include <limits>
#include <ranges>

namespace spillway {
namespace {

// The gain from drafts depends on the text, and their memory is spent before that is known.
constexpr double draft_markup = 1.4;

enum Axis { concurrency_axis, flight_axis, tokens_axis, ring_axis, draft_axis };

// The coordinator's tables grow with the slots.
constexpr std::int64_t max_cache_slots = 1 << 22;
// The decoder's start and forced tokens, which share a step with their source.
constexpr int opening_tokens = 8;
// Disks and links are shared and vary, so a plan that fits the devices wins unless it is far
// slower.
constexpr double offload_markup = 1.5;

// A smaller step of prompts would wait for memory rather than arithmetic.
constexpr int min_usual_step = 192;

// In a long file, a little less than the cache could keep supplied. Prompts then always wait to
// fill a step up, so all steps are as long, and no rank waits for a longer one.
int even_step_tokens(const Workload& workload, std::int64_t requests, const Pipeline& pipeline) {
  const double round =
      requests * (workload.sequences + 1.0 * workload.prompt_tokens / workload.answer_tokens);
  return std::clamp<double>(0.9 * round / pipeline.steps_in_flight, 1, pipeline.step_tokens);
}

// Enough rows that reading the weights adds under a tenth to their arithmetic, on every rank.
int min_micro_batch(const Layout& layout, Precision precision) {
  double balanced = 0;
  for (const RankShard& shard : layout.shards) {
    balanced = std::max(balanced, shard.device.balanced_rows(precision));
  }
  return static_cast<int>(std::min(2.5 * balanced + 1, 1e6));
}

// Each as many as fill a whole number of waves.
std::vector<std::int64_t> concurrencies(const Workload& workload) {
  const std::int64_t maximum = std::max<std::int64_t>(1, max_cache_slots / typical_slots(workload));
  std::vector<std::int64_t> choices = {1};
  for (std::int64_t waves = divide_up(workload.requests, maximum); waves < workload.requests;
       waves += divide_up(waves, 3)) {
    choices.push_back(divide_up(workload.requests, waves));
  }
  return choices;
}

std::vector<std::int64_t> step_sizes(const Problem& problem, const Layout& layout) {
  const Workload& workload = problem.workload;
  const std::int64_t minimum = min_pipeline(problem.sized.model, workload).step_tokens;
  const std::int64_t useful =
      workload.requests * std::max(workload.prompt_tokens + 1, workload.sequences);
  const std::int64_t maximum = layout.shards[0].device.is_gpu() ? 8192 : 4096;
  std::vector<std::int64_t> choices = {minimum};
  for (std::int64_t tokens = 64; tokens <= maximum && tokens / 2 < useful; tokens *= 2) {
    if (tokens > minimum) choices.push_back(tokens);
  }
  return choices;
}

std::vector<std::int64_t> ring_sizes(const Problem& problem) {
  Bytes layer = 0;
  Bytes head = 0;
  for (const WeightGroup& weight_group : problem.groups.weight_groups) {
    Bytes& largest = weight_group.work.head > 0 ? head : layer;
    if (weight_group.has_matrix()) largest = std::max(largest, weight_group.bytes);
  }
  // Memory is at least four times as fast as what is streamed, so the third covers resident runs.
  return {0, std::min(layer / 2, 32 * mib), std::max(layer, head) / 4, layer + layer / 4};
}

// The windows of these sequences, and a step's new tokens.
int window_slots_for(const Model& model, std::int64_t sequences, int step_tokens) {
  constexpr std::int64_t unlimited = std::numeric_limits<int>::max();
  return static_cast<int>(
      model.window > 0 ? std::min(sequences * model.window + step_tokens, unlimited) : unlimited);
}

}  // namespace

Pipeline min_pipeline(const Model& model, const Workload& workload) {
  const std::int64_t answers = std::int64_t{workload.sequences} * (workload.longest_answer + 1);
  const int source = model.has_encoder() ? workload.longest_prompt : 0;
  return {.step_tokens = source + workload.sequences + opening_tokens,
          .logit_rows = 1,
          .cache_slots = static_cast<int>(std::min<std::int64_t>(
              workload.longest_prompt + answers + opening_tokens, std::numeric_limits<int>::max())),
          .max_window_slots =
              window_slots_for(model, workload.sequences, workload.sequences + opening_tokens)};
}

Sizer::Sizer(const Problem& problem, const Layout& layout)
    : problem_(problem), layout_(layout), in_turns_(taking_turns(layout, problem.cluster)) {
  const std::int64_t ranks = std::ssize(layout.shards);
  choices_[concurrency_axis] = concurrencies(problem.workload);
  choices_[flight_axis] = {1};
  if (ranks > 1) {
    const std::int64_t extra = problem.sized.model.has_encoder() ? ranks : divide_up(ranks, 2);
    choices_[flight_axis] = {1, divide_up(ranks, 2), ranks, ranks + extra};
  }
  choices_[tokens_axis] = step_sizes(problem, layout);
  choices_[ring_axis] = ring_sizes(problem);
  choices_[draft_axis] = {false, problem.may_draft};
  for (auto& choices : choices_) {
    std::ranges::sort(choices);
    choices.erase(std::ranges::unique(choices).begin(), choices.end());
  }
}

Trial Sizer::attempt(const Sizing& sizing) {
  ++trials_;
  const auto& [sized, groups, cluster, workload, may_draft] = problem_;
  const auto choice = [&](Axis axis) { return choices_[axis][sizing[axis]]; };
  Trial trial{.sizing = sizing, .pipeline = min_pipeline(sized.model, workload)};
  Pipeline& pipeline = trial.pipeline;
  const std::int64_t requests = choice(concurrency_axis);
  pipeline.steps_in_flight = choice(flight_axis);
  pipeline.step_tokens = choice(tokens_axis);
  if (sizing != Sizing{}) {
    const int sets = std::min<int>(pipeline.steps_in_flight, layout_.shards.size());
    pipeline.logit_rows = std::min<std::int64_t>(divide_up(requests, sets) * workload.sequences,
                                                 pipeline.step_tokens / 4);
  }
  if (requests > 1) {
    pipeline.cache_slots =
        std::max<std::int64_t>(pipeline.cache_slots, requests * typical_slots(workload));
    pipeline.warm_slots = pipeline.cache_slots;
  }

  const bool drafts = choice(draft_axis) != 0;
  if (drafts) {
    pipeline.step_tokens = std::max(pipeline.step_tokens, draft_tree_rows);
    pipeline.logit_rows = draft_tree_rows;
    pipeline.cache_slots += 2 * draft_tree_rows;
  }

  pipeline.max_window_slots =
      window_slots_for(sized.model, requests * workload.sequences,
                       pipeline.step_tokens + (drafts ? draft_tree_rows : 0));

  const Layout& layout = pipeline.steps_in_flight == 1 && in_turns_ ? *in_turns_ : layout_;
  trial.tiering = choose_tiers(sized, groups, cluster, layout, pipeline, choice(ring_axis), drafts);
  const std::vector<WeightPlacement>& placements = trial.tiering.placements;
  MemoryAccount account(cluster);
  account.add(sized, layout, placements, pipeline);
  trial.shortfalls = account.shortfalls();
  for (const Shortfall& shortfall : trial.shortfalls) {
    trial.cost.missing += shortfall.needed - shortfall.budget;
  }
  if (trial.cost.missing > 0) return trial;

  const bool streams = std::ranges::any_of(placements, &WeightPlacement::ring_pages);
  pipeline.usual_step_tokens = std::max(pipeline.step_tokens, min_usual_step);
  if (!streams && !sized.model.has_encoder() && requests > 1 && workload.requests > 2 * requests) {
    pipeline.usual_step_tokens = even_step_tokens(workload, requests, pipeline);
  }
  // Sources are never split, so steps that encode cannot be made even.
  if (!streams && sized.model.has_encoder())
    pipeline.min_micro_batch = min_micro_batch(layout, sized.precision);
  trial.timing = predict_timing(sized, cluster, workload, layout, placements, pipeline);
  const bool offloads = std::ranges::any_of(placements, [](const WeightPlacement& placement) {
    return placement.weights.disk > 0 || (placement.weights.cpu > 0 && placement.weights.gpu > 0) ||
           placement.streamed.total() > 0;
  });
  trial.cost.seconds = (trial.timing.seconds + trial.timing.extra_loading) *
                       (offloads ? offload_markup : 1) * (drafts ? draft_markup : 1);
  return trial;
}

Trial Sizer::best_of_all() {
  Trial best = smallest();
  if (best.cost.missing > 0) return best;
  for (Sizing sizing{};;) {
    std::size_t axis = 0;
    while (axis < sizing.size() && ++sizing[axis] == std::ssize(choices_[axis])) sizing[axis++] = 0;
    if (axis == sizing.size()) return best;
    Trial trial = attempt(sizing);
    if (trial.cost < best.cost) best = std::move(trial);
  }
}

Trial Sizer::best_near(Sizing start) {
  Trial best = smallest();
  if (best.cost.missing > 0) return best;
  for (std::size_t axis = 0; axis < start.size(); ++axis) {
    start[axis] = std::min<int>(start[axis], choices_[axis].size() - 1);
  }
  Trial current = attempt(start);
  do {
    settle_each_axis(current);
  } while (trade_requests_for_tokens(current));
  return current.cost < best.cost ? current : best;
}

// Costs have cliffs, where a layer leaves memory, so each axis is tried from end to end.
void Sizer::settle_each_axis(Trial& current) {
  for (std::size_t axis = 0, settled = 0; settled < choices_.size();
       axis = (axis + 1) % choices_.size()) {
    const Sizing from = current.sizing;
    for (Sizing next = from;
         const int step : std::views::iota(0, static_cast<int>(choices_[axis].size()))) {
      if (step == from[axis]) continue;
      next[axis] = step;
      Trial trial = attempt(next);
      if (trial.cost < current.cost) current = std::move(trial);
    }
    settled = current.sizing == from ? settled + 1 : 1;
  }
}

// The cache and the steps compete for memory. Once it is full, one grows only as the other shrinks.
// This follows that border both ways, to its ends.
bool Sizer::trade_requests_for_tokens(Trial& current) {
  const Sizing from = current.sizing;
  const auto shift = [&](Sizing& sizing, Axis axis, int steps) {
    sizing[axis] += steps;
    return sizing[axis] >= 0 && sizing[axis] < std::ssize(choices_[axis]);
  };
  for (const int way : {1, -1}) {
    for (Sizing at = from; shift(at, tokens_axis, way);) {
      Trial best = attempt(at);
      for (Sizing next = at; shift(next, concurrency_axis, -way);) {
        Trial trial = attempt(next);
        if (best.cost < trial.cost) break;
        best = std::move(trial);
      }
      at = best.sizing;
      if (best.cost < current.cost) current = std::move(best);
    }
  }
  return current.sizing != from;
}

Pipeline with_spare_memory(const Problem& problem, const Layout& layout, const Trial& trial) {
  const Model& model = problem.sized.model;
  const Workload& workload = problem.workload;
  Pipeline pipeline = trial.pipeline;
  const auto grow = [&](int Pipeline::* size, std::int64_t wanted) {
    if (pipeline.*size >= wanted) return;
    const auto fits = [&](int value) {
      Pipeline larger = pipeline;
      larger.*size = value;
      MemoryAccount account(problem.cluster);
      account.add(problem.sized, layout, trial.tiering.placements, larger);
      return account.shortfalls().empty();
    };
    const int maximum = std::max<std::int64_t>(pipeline.*size, std::min(wanted, max_cache_slots));
    const auto values = std::views::iota(pipeline.*size, maximum + 1);
    pipeline.*size += std::ranges::partition_point(values, fits) - values.begin() - 1;
  };

  // A longer source needs both cache and step, so they grow in turns.
  const std::int64_t whole_request = std::int64_t{model.context + 1} * (workload.sequences + 1);
  const std::int64_t longest_step =
      model.has_encoder() ? std::min(model.context, 4096) + workload.sequences + opening_tokens
                          : 256;
  for (std::int64_t tokens = 64; tokens / 2 < longest_step; tokens *= 2) {
    grow(&Pipeline::cache_slots, trial.pipeline.cache_slots + 2 * tokens);
    grow(&Pipeline::step_tokens, std::min(tokens, longest_step));
  }
  pipeline.usual_step_tokens = std::min(pipeline.usual_step_tokens, pipeline.step_tokens);
  grow(&Pipeline::max_window_slots,
       window_slots_for(model, workload.sequences, pipeline.step_tokens));
  grow(&Pipeline::cache_slots, whole_request);
  grow(&Pipeline::logit_rows, workload.goal == Workload::Goal::latency ? draft_tree_rows / 2 : 16);
  // Requests may ask for more beams or samples than the workload's.
  const std::int64_t requests = std::max<std::int64_t>(workload.requests, 8);
  grow(&Pipeline::max_window_slots,
       window_slots_for(model, requests * (workload.sequences + 1), pipeline.step_tokens));
  grow(&Pipeline::cache_slots, requests * whole_request);
  return pipeline;
}

}  // namespace spillway
