#include "planner/cost_model.h"

#include <algorithm>
#include <cmath>

#include "planner/step_cost_model.h"
#include "program/micro_batches.h"

namespace spillway {
namespace {

// How much longer a step with prefill takes through a busy pipeline, since such steps are uneven.
constexpr double queueing = 1.25;
// The share of a round that ranks are assumed to idle in gaps that more micro-batches could fill.
constexpr double gap_share = 0.1;

// Ways to draft, and the tokens that a pass then gives if the model agrees with 85% of drafts.
struct Drafting {
  int steps;
  int rows;  // of each
  double tokens;
};
constexpr Drafting draftings[] = {{4, 1, 3.7}, {8, 2, 5.8}, {12, 8, 8}};
constexpr double quantizing_speed = 1e9;  // bytes of weights a second, for each thread

void add_busy(std::vector<Busy>& totals, const StepTiming& step, double times) {
  for (std::size_t i = 0; i < totals.size(); ++i) {
    for (const auto& [name, part] : resources) {
      totals[i].*part += times * step.busy[i].*part;
    }
  }
}

// One token's share of the best way to draft and verify, or of a plain step if that is quicker.
StepTiming time_with_drafts(const PlacedPipeline& placed, const StepShape& plain) {
  StepTiming best = time_step(placed, plain);
  const auto of_rows = [&](int rows, bool draft) {
    StepShape step = plain;
    step.decoder_tokens = step.samples = rows;
    step.draft = draft;
    return time_step(placed, step);
  };
  for (const auto& [steps, rows, tokens] : draftings) {
    const StepTiming draft = of_rows(rows, true);
    const StepTiming verify = of_rows(1 + steps * rows, false);
    const double seconds = (steps * draft.latency + verify.latency) / tokens;
    if (seconds >= best.latency) continue;
    best = {seconds, seconds, std::vector<Busy>(best.busy.size())};
    add_busy(best.busy, draft, steps / tokens);
    add_busy(best.busy, verify, 1 / tokens);
  }
  return best;
}

// A number of equal steps, and their total time.
struct Phase {
  double steps = 0;
  StepTiming step;
  double seconds = 0;
};

// The requests that the KV cache holds at once.
class Wave {
 public:
  Wave(const PlacedPipeline& placed, const Workload& workload, double requests)
      : placed_(placed),
        workload_(workload),
        requests_(requests),
        sequences_(requests * workload.sequences),
        micro_batches_(split_into_micro_batches(placed.pipeline, placed.placements.size(),
                                                std::ceil(sequences_))),
        streams_(std::min<double>(micro_batches_.count, std::floor(requests))),
        source_(placed.sized.model.has_encoder() ? workload.prompt_tokens : 0) {}

  bool drafts() const {
    return sequences_ == 1 &&
           std::ranges::any_of(placed_.placements, &WeightPlacement::self_draft_weights);
  }
  // Whether it matters that prefill and decoding share steps, which balances the head's rank.
  bool gains_by_mixing() const { return !placed_.streams() && streams_ > 1 && source_ == 0; }

  Phase prefill() const {
    const double prompt = workload_.prompt_tokens;
    const double tokens = micro_batches_.tokens;
    // A source is never split between steps.
    const double max_requests =
        source_ > 0 ? std::max(1.0, std::floor(tokens / (prompt + 1))) : tokens / prompt;
    const double steps = std::max(streams_, std::ceil(requests_ / max_requests));
    const double each = requests_ / steps;
    const StepTiming step =
        time_step(placed_, {.source_tokens = each * source_,
                            .decoder_tokens = source_ > 0 ? each : each * prompt,
                            .samples = each,
                            .source_keys = source_,
                            .own_keys = source_ > 0 ? 1 : prompt / 2});
    const int in_flight = placed_.pipeline.steps_in_flight;
    const double latency = step.latency * (in_flight > 1 ? queueing : 1);
    return {steps, step, step.latency + (steps - 1) * std::max(step.interval, latency / in_flight)};
  }

  // One more token for every sequence, beside this many tokens of new prompts.
  Phase round(double prompt_tokens = 0) const {
    const double tokens = sequences_ + prompt_tokens;
    const double steps = std::max(streams_, std::ceil(tokens / placed_.pipeline.step_tokens));
    const StepShape shape{
        .decoder_tokens = tokens / steps,
        .samples = sequences_ / steps,
        .source_keys = source_,
        .own_keys = workload_.prompt_tokens - source_ + workload_.answer_tokens / 2.0,
        .sources_read = requests_ / steps,
        .sequences_read = sequences_ / steps};
    const StepTiming step = drafts() ? time_with_drafts(placed_, shape) : time_step(placed_, shape);
    const double streams =
        prompt_tokens > 0 ? placed_.pipeline.steps_in_flight / queueing : streams_;
    const double filled = gap_share * std::max(0.0, 1 - placed_.placements.size() / streams_);
    return {steps, step, (1 - filled) * steps * std::max(step.interval, step.latency / streams)};
  }

 private:
  const PlacedPipeline& placed_;
  const Workload& workload_;
  double requests_;
  double sequences_;
  MicroBatches micro_batches_;
  double streams_;  // steps that the wave keeps in flight
  double source_;   // tokens; 0 without an encoder
};

}  // namespace

std::int64_t typical_slots(const Workload& workload) {
  // With the decoder's start and forced tokens, and a margin for error in the typical lengths: one
  // request that misses its wave reads the paged weights for a whole wave of its own.
  const std::int64_t slots =
      workload.request_slots(workload.prompt_tokens + 2, workload.answer_tokens);
  return slots + slots / 32;
}

Timing predict_timing(const PlacedPipeline& placed, const Workload& workload) {
  const auto& [sized, cluster, layout, pipeline, placements] = placed;
  const std::int64_t concurrency = std::clamp<std::int64_t>(
      pipeline.cache_slots / typical_slots(workload), 1, workload.requests);
  const double waves = divide_up(workload.requests, concurrency);
  const double requests = workload.requests / waves;
  const Wave wave(placed, workload, requests);
  const Phase prefill = wave.prefill();
  const Phase round = wave.round();

  Timing timing{.first_token = prefill.seconds,
                .next_token = round.seconds,
                .concurrency = concurrency,
                .busy = std::vector<Busy>(placements.size())};
  const auto add = [&](const Phase& phase, double times) {
    timing.seconds += times * phase.seconds;
    add_busy(timing.busy, phase.step, times * phase.steps);
  };
  // Answers differ in length, so after the first waves new prompts arrive evenly among them.
  const double apart = wave.gains_by_mixing() ? std::min(waves, 2.0) : waves;
  const double answer = workload.answer_tokens;
  add(prefill, apart);
  add(round, apart * (answer - 1));
  if (apart < waves) {
    add(wave.round(requests * (workload.prompt_tokens - 1) / answer), (waves - apart) * answer);
  }
  for (std::size_t i = 0; wave.drafts() && i < placements.size(); ++i) {
    const double bytes = placements[i].streamed.per_token();
    timing.extra_loading = std::max(timing.extra_loading,
                                    bytes / (quantizing_speed * layout.shards[i].device.threads));
  }
  return timing;
}

}  // namespace spillway
