#include "planner/timing.h"

#include <algorithm>
#include <cmath>

#include "planner/prompt_chunk.h"

namespace spillway {
namespace {

// Costs beside the products, fitted to the processor path by bench/planner.py.
constexpr double step_seconds = 60e-6;       // scheduling a step and waking its ranks
constexpr double sequence_seconds = 1e-6;    // the coordinator's, for each sequence of a step
constexpr double block_seconds = 10e-6;      // starting a block's kernels
constexpr double column_bytes = 8;           // memory traffic for each number a product writes
constexpr double cached_stream = 1 << 20;    // numbers; a larger step's leave the processor's cache
constexpr double logit_bytes = 18;           // likewise for picking from one logit
constexpr double product_efficiency = 0.88;  // in a run, against the quickest timed alone
constexpr double attention_efficiency = 0.2;       // against a large product
constexpr double read_overhead_bytes = 128 * kib;  // a read's fixed cost, as bytes not read
constexpr double queueing = 1.25;  // steps of prompts are uneven, and wait for each other

// Ways to draft, and the tokens that a pass then gives if the model agrees with 85% of drafts.
struct Drafting {
  int steps;
  int rows;  // of each
  double tokens;
};
constexpr Drafting draftings[] = {{4, 1, 3.7}, {8, 2, 5.8}, {12, 8, 8}};
constexpr double quantizing_speed = 1e9;  // bytes of weights a second, for each thread

struct StepShape {
  double source_tokens = 0;
  double decoder_tokens = 0;
  double picks = 0;
  double source_keys = 0;  // that a token attends to
  double own_keys = 0;
  double sources_read = 0;  // from the cache, each once for all its beams
  double sequences_read = 0;
  bool draft = false;  // multiplies stand-ins and streams nothing
};

struct RankStep {
  Busy busy;
  double occupied = 0;  // of the rank's time, when steps follow each other without a pause
  double delay = 0;     // of a step that finds the rank waiting with its ring full
};

struct StepTiming {
  double latency = 0;   // through an idle pipeline
  double interval = 0;  // between steps in a full one
  std::vector<Busy> busy;
};

class Clock {
 public:
  Clock(const SizedModel& sized, const Cluster& cluster, const Layout& layout,
        std::span<const Holding> holdings, const Pipeline& pipeline)
      : sized_(sized),
        cluster_(cluster),
        layout_(layout),
        holdings_(holdings),
        pipeline_(pipeline),
        head_(sized.model
                  .weights[std::get<Head>(sized.model.blocks.back().operation).linear.weight]) {}

  StepTiming time(const StepShape& step) const {
    StepTiming timing{.latency = step_seconds + sequence_seconds * step.picks};
    timing.interval = timing.latency;
    timing.busy.reserve(holdings_.size());
    std::vector<double> disks(cluster_.nodes.size());
    for (std::size_t i = 0; i < holdings_.size(); ++i) {
      const RankStep rank = time(step, layout_.loads[i], holdings_[i]);
      double& disk = disks[host_of(i)];
      disk += rank.busy.disk;
      timing.latency += rank.delay;
      timing.interval = std::max({timing.interval, rank.occupied, rank.busy.link, disk});
      timing.busy.push_back(rank.busy);
    }
    for (std::size_t i = 0; i < holdings_.size(); ++i) timing.busy[i].disk = disks[host_of(i)];
    timing.latency = std::max(timing.latency, timing.interval);
    return timing;
  }

 private:
  int host_of(std::size_t load) const { return cluster_.node_of(layout_.loads[load].rank).host; }

  // How often the step reads each kind of matrix.
  Work passes(const StepShape& step) const {
    const double sources = step.source_tokens > 0 ? 1 : 0;
    return {sources, sources, 1, std::ceil(step.picks / pipeline_.logit_rows)};
  }

  // Seconds for a byte of each kind of matrix. Few rows wait for memory and many for arithmetic,
  // with a soft knee between.
  Work product_costs(const StepShape& step, const RankDevice& device) const {
    const Work reads = passes(step);
    const auto cost = [&](double times, double rows, Precision held) {
      constexpr double numbers = 1024;
      const double reading = times / device.memory_speed;
      const double arithmetic =
          2 * rows * numbers / held.row_bytes(numbers) / (product_efficiency * device.flops);
      return std::sqrt(reading * reading + arithmetic * arithmetic);
    };
    const Precision run = sized_.precision;
    const double source = cost(reads.encoder, step.source_tokens, run);
    return {source, source, cost(1, step.decoder_tokens, run),
            cost(reads.head, step.picks, head_.held(run))};
  }

  // Stand-ins take the arithmetic of the weights that they replace, and fewer bytes.
  static double saved_by_stand_ins(const Holding& holding, const Work& costs,
                                   const RankDevice& device) {
    const Work replaced{.decoder = holding.streamed.decoder, .head = holding.streamed.head};
    const double before = replaced.dot(costs);
    const double reading = replaced.total() / device.memory_speed;
    const double less_reading = holding.stand_ins / device.memory_speed;
    return before - std::sqrt(std::max(0.0, before * before - reading * reading) +
                              less_reading * less_reading);
  }

  double other_kernels(const StepShape& step, const Load& load) const {
    const auto& [causal, bidirectional, cross] = load.attention;
    const auto& [encoder, decoder] = load.parts;
    const double scores =
        step.source_tokens * step.source_keys * bidirectional.columns +
        step.decoder_tokens * (step.own_keys * causal.columns + step.source_keys * cross.columns);
    const double columns =
        step.source_tokens * encoder.columns + step.decoder_tokens * decoder.columns;
    const double rows = step.source_tokens + step.decoder_tokens;
    const bool spills = !load.device.is_gpu() && rows * sized_.model.width > cached_stream;
    const double logits = load.work.head > 0 ? step.picks * sized_.model.vocabulary : 0;
    const int blocks = decoder.blocks + (step.source_tokens > 0 ? encoder.blocks : 0);
    return 4 * scores / (attention_efficiency * load.device.flops) + blocks * block_seconds +
           (columns * column_bytes * (spills ? 2 : 1) + logits * logit_bytes) /
               load.device.memory_speed;
  }

  static double cache_reading(const StepShape& step, const Load& load) {
    const auto& [causal, bidirectional, cross] = load.attention;
    // A processor takes as long to start on a head as to read this many of its keys.
    const double start = load.device.is_gpu() ? 0 : 32;
    return (step.sequences_read * (start + step.own_keys) * causal.cache_bytes +
            step.sources_read * (start + step.source_keys) * cross.cache_bytes) /
           load.device.memory_speed;
  }

  RankStep time(const StepShape& step, const Load& load, const Holding& holding) const {
    const RankDevice& device = load.device;
    const Work reads = passes(step);
    const Work costs = product_costs(step, device);
    const double products =
        load.work.dot(costs) - (step.draft ? saved_by_stand_ins(holding, costs, device) : 0);
    const double cache = cache_reading(step, load);
    const double kernels = products + cache + other_kernels(step, load);

    RankStep rank{.occupied = kernels, .delay = kernels};
    const double reading = std::min(products, load.work.dot(reads) / device.memory_speed);
    rank.busy.memory = cache + (products > 0 ? reading * reading / products : 0);
    rank.busy.compute = kernels - rank.busy.memory;
    if (!step.draft && holding.streamed.dot(reads) > 0) {
      add_streaming(rank, step, load, holding, costs, kernels / products);
    }

    const auto& [encoder, decoder] = load.parts;
    const double token_bytes = 4.0 * sized_.model.width;
    rank.busy.link =
        token_bytes * (step.source_tokens * (encoder.link_per_byte + decoder.link_per_byte) +
                       step.decoder_tokens * decoder.link_per_byte);
    rank.delay += rank.busy.link + decoder.link_latency + reads.encoder * encoder.link_latency;
    return rank;
  }

  // Transfers overlap the kernels that consume them. While resident weights or other ranks are at
  // work, they go on only until the ring is full.
  void add_streaming(RankStep& rank, const StepShape& step, const Load& load,
                     const Holding& holding, const Work& costs, double kernels_per_product) const {
    const double consuming = holding.streamed.dot(costs) * kernels_per_product;
    const Work reads = passes(step);
    const double bytes = holding.streamed.dot(reads);
    const double disk_speed = cluster_.node_of(load.rank).disk_speed * holding.page_bytes /
                              (holding.page_bytes + read_overhead_bytes);
    rank.busy.disk = holding.paged.dot(reads) / disk_speed;
    if (load.device.is_gpu()) rank.busy.upload = bytes / load.device.upload_speed;
    const double transfer = std::max(rank.busy.disk, rank.busy.upload);
    const double ring_fill = transfer * (holding.ring() - holding.page_bytes) / bytes;

    int gaps = 0;
    int visits = 0;
    for (const Section section : {encoder_section, decoder_section}) {
      if (section == encoder_section && step.source_tokens == 0) continue;
      if (holding.streamed_parcels[section] == 0) continue;
      gaps += std::min(holding.streamed_parcels[section], holding.resident_parcels[section]);
      visits += std::min(holding.streamed_parcels[section], load.parts[section].stages);
    }
    const double resident = rank.occupied - consuming;
    // A resident head is one long gap.
    const double head = (load.work.head - holding.streamed.head) * costs.head;
    const double exposed = transfer - std::min(head, ring_fill) -
                           std::min(resident - head, std::max(gaps, 1) * ring_fill);
    const double ahead = layout_.loads.size() > 1 ? visits * ring_fill : 0;
    rank.occupied = resident + std::max(consuming, exposed);
    rank.delay = resident + std::max(consuming, exposed - ahead);
  }

  const SizedModel& sized_;
  const Cluster& cluster_;
  const Layout& layout_;
  std::span<const Holding> holdings_;
  const Pipeline& pipeline_;
  const Weight& head_;
};

void add_busy(std::vector<Busy>& totals, const StepTiming& step, double times) {
  for (std::size_t i = 0; i < totals.size(); ++i) {
    for (const auto& [name, part] : resources) {
      totals[i].*part += times * step.busy[i].*part;
    }
  }
}

// One token's share of the best way to draft and verify, or of a plain step if that is quicker.
StepTiming time_with_drafts(const Clock& clock, const StepShape& plain) {
  StepTiming best = clock.time(plain);
  const auto of_rows = [&](int rows, bool draft) {
    StepShape step = plain;
    step.decoder_tokens = step.picks = rows;
    step.draft = draft;
    return clock.time(step);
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

}  // namespace

std::int64_t typical_slots(const Workload& workload) {
  // With the decoder's start and forced tokens, and a margin for a sample's error: one request that
  // misses its wave reads the paged weights for a whole wave of its own.
  const std::int64_t slots =
      workload.prompt_tokens + 2 + std::int64_t{workload.sequences} * workload.answer_tokens;
  return slots + slots / 32;
}

Timing predict_timing(const SizedModel& sized, const Cluster& cluster, const Workload& workload,
                      const Layout& layout, std::span<const Holding> holdings,
                      const Pipeline& pipeline) {
  const Clock clock(sized, cluster, layout, holdings, pipeline);
  const bool has_encoder = sized.model.has_encoder();
  const std::int64_t most = std::clamp<std::int64_t>(pipeline.cache_slots / typical_slots(workload),
                                                     1, workload.requests);
  const double waves = divide_up(workload.requests, most);
  const double wave = workload.requests / waves;
  const int ranks = static_cast<int>(holdings.size());
  const int groups = std::min(pipeline.steps_in_flight, ranks);
  const double streams = std::min<double>(groups, std::floor(wave));
  const double prompt = workload.prompt_tokens;
  const double source_keys = has_encoder ? prompt : 0;

  double step_tokens = pipeline.step_tokens;
  if (std::ranges::none_of(holdings, &Holding::ring_pages)) {
    step_tokens = std::min(step_tokens, wave + prompt_chunk(std::lround(wave * prompt), groups));
  }
  // A source is never split between steps.
  const double prompts_a_step =
      has_encoder ? std::max(1.0, std::floor(step_tokens / (prompt + 1))) : step_tokens / prompt;
  const double prompt_steps = std::max(streams, std::ceil(wave / prompts_a_step));
  const double prompts = wave / prompt_steps;
  const StepTiming prefill = clock.time({.source_tokens = prompts * source_keys,
                                         .decoder_tokens = has_encoder ? prompts : prompts * prompt,
                                         .picks = prompts,
                                         .source_keys = source_keys,
                                         .own_keys = has_encoder ? 1 : prompt / 2});

  const double sequences = wave * workload.sequences;
  const double round_steps = std::max(streams, std::ceil(sequences / pipeline.step_tokens));
  const double rows = sequences / round_steps;
  const StepShape round{.decoder_tokens = rows,
                        .picks = rows,
                        .source_keys = source_keys,
                        .own_keys = prompt - source_keys + workload.answer_tokens / 2.0,
                        .sources_read = wave / round_steps,
                        .sequences_read = rows};
  const bool drafts = sequences == 1 && std::ranges::any_of(holdings, &Holding::stand_ins);
  const StepTiming decode = drafts ? time_with_drafts(clock, round) : clock.time(round);

  Timing timing{.concurrency = most, .busy = std::vector<Busy>(holdings.size())};
  const double prefill_lap = prefill.latency * (pipeline.steps_in_flight > 1 ? queueing : 1);
  timing.first_token =
      prefill.latency +
      (prompt_steps - 1) * std::max(prefill.interval, prefill_lap / pipeline.steps_in_flight);
  timing.next_token = round_steps * std::max(decode.interval, decode.latency / streams);
  const double rounds = workload.answer_tokens - 1;
  timing.seconds = waves * (timing.first_token + rounds * timing.next_token);
  add_busy(timing.busy, prefill, waves * prompt_steps);
  add_busy(timing.busy, decode, waves * rounds * round_steps);
  for (std::size_t i = 0; drafts && i < holdings.size(); ++i) {
    const double bytes = holdings[i].streamed.decoder + holdings[i].streamed.head;
    timing.extra_loading =
        std::max(timing.extra_loading, bytes / (quantizing_speed * layout.loads[i].device.threads));
  }
  return timing;
}

}  // namespace spillway
