#include "planner/step_time.h"

#include <algorithm>
#include <cmath>

namespace spillway {
namespace {

// Costs beside the products, fitted to the processor path by bench/planner.py.
constexpr double step_seconds = 60e-6;     // scheduling a step and waking its ranks
constexpr double sequence_seconds = 1e-6;  // the coordinator's, for each sequence of a step
constexpr double block_seconds = 10e-6;    // starting a block's kernels
constexpr double page_seconds = 50e-6;     // asking for a page, and sharing out its product
constexpr double column_bytes = 8;         // memory traffic for each number a product writes
constexpr double cached_stream = 1 << 20;  // numbers; a larger step's leave the processor's cache
constexpr double logit_bytes = 18;         // likewise for picking from one logit
constexpr double packing_flops = 13;  // in whose time a processor packs a byte of paged weights
constexpr double product_efficiency = 0.88;        // in a run, against the quickest timed alone
constexpr double attention_efficiency = 0.2;       // against a large product
constexpr double read_overhead_bytes = 128 * kib;  // a read's fixed cost, as bytes not read

struct RankStep {
  Busy busy;
  double occupied = 0;  // of the rank's time, when steps follow each other without a pause
  double delay = 0;     // of a step that finds the rank waiting with its ring full
};

class Clock {
 public:
  explicit Clock(const LoadedPipeline& loaded)
      : sized_(loaded.sized),
        cluster_(loaded.cluster),
        layout_(loaded.layout),
        holdings_(loaded.holdings),
        pipeline_(loaded.pipeline),
        head_(sized_.model
                  .weights[std::get<Head>(sized_.model.blocks.back().operation).linear.weight]) {}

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

  // A GPU's products are queued ahead, and take rows as they come.
  static double handling_pages(const Holding& holding, const Work& reads,
                               const RankDevice& device) {
    const double bytes = holding.streamed.dot(reads);
    if (device.is_gpu() || bytes == 0) return 0;
    return bytes * (packing_flops / device.flops + page_seconds / holding.page_bytes);
  }

  RankStep time(const StepShape& step, const Load& load, const Holding& holding) const {
    const RankDevice& device = load.device;
    const Work reads = passes(step);
    const Work costs = product_costs(step, device);
    const double products =
        load.work.dot(costs) - (step.draft ? saved_by_stand_ins(holding, costs, device) : 0);
    const double cache = cache_reading(step, load);
    const double paging = step.draft ? 0 : handling_pages(holding, reads, device);
    const double kernels = products + paging + cache + other_kernels(step, load);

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
    // Gaps are uneven and readers wake late, so only half of the ring is counted on.
    const double ring_fill = transfer * (holding.ring() - holding.page_bytes) / 2 / bytes;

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

}  // namespace

StepTiming time_step(const LoadedPipeline& loaded, const StepShape& step) {
  return Clock(loaded).time(step);
}

}  // namespace spillway
