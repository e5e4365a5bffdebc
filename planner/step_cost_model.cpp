#include "planner/step_cost_model.h"

#include <algorithm>
#include <cmath>

namespace spillway {
namespace {

// Costs beside the matmuls, fitted to the CPU back end with bench/planner.py.
constexpr double step_seconds = 60e-6;     // scheduling a step and waking its ranks
constexpr double sequence_seconds = 1e-6;  // the coordinator's, for each sequence of a step
constexpr double block_seconds = 10e-6;    // starting a block's kernels
constexpr double page_seconds = 50e-6;  // asking for a page, and dividing its matmul among threads
constexpr double column_bytes = 8;      // memory traffic for each number that a matmul writes
constexpr double cached_activations = 1 << 20;  // activations that stay in the CPU's cache
constexpr double logit_bytes = 18;              // memory traffic for sampling from one logit
constexpr double packing_flops = 13;  // the cost on a CPU of packing one byte of paged weights
constexpr double matmul_efficiency = 0.88;         // in a run, relative to one timed alone
constexpr double attention_efficiency = 0.2;       // relative to a large matmul
constexpr double read_overhead_bytes = 128 * kib;  // a read's fixed cost, as bytes not read

struct RankStep {
  Busy busy;
  double occupied = 0;  // of the rank's time, when steps follow each other without a pause
  double delay = 0;     // of a step that finds the rank waiting with its ring buffer full
};

class StepCostModel {
 public:
  explicit StepCostModel(const PlacedPipeline& placed) : sized_(placed.sized), placed_(placed) {}

  StepTiming time(const StepShape& step) const {
    StepTiming timing{.latency = step_seconds + sequence_seconds * step.samples};
    timing.interval = timing.latency;
    timing.busy.reserve(placed_.placements.size());
    std::vector<double> disks(placed_.cluster.nodes.size());
    for (std::size_t i = 0; i < placed_.placements.size(); ++i) {
      const RankStep rank = time(step, placed_.layout.shards[i], placed_.placements[i]);
      double& disk = disks[host_of(i)];
      disk += rank.busy.disk;
      timing.latency += rank.delay;
      timing.interval = std::max({timing.interval, rank.occupied, rank.busy.link, disk});
      timing.busy.push_back(rank.busy);
    }
    for (std::size_t i = 0; i < placed_.placements.size(); ++i)
      timing.busy[i].disk = disks[host_of(i)];
    timing.latency = std::max(timing.latency, timing.interval);
    return timing;
  }

 private:
  int host_of(std::size_t shard) const {
    return placed_.cluster.node_of(placed_.layout.shards[shard].rank).host;
  }

  // How often the step reads each kind of matrix. Experts are streamed whether used or not.
  MatmulBytes passes(const StepShape& step) const {
    const double sources = step.source_tokens > 0 ? 1 : 0;
    return {sources, sources, 1, std::ceil(step.samples / placed_.pipeline.logit_rows), 1};
  }

  // Likewise for the matmuls, which skip the experts that no token chooses.
  MatmulBytes matmul_passes(const StepShape& step) const {
    MatmulBytes reads = passes(step);
    if (sized_.expert_share > 0)
      reads.experts -= std::pow(1 - sized_.expert_share, step.decoder_tokens);
    return reads;
  }

  // Seconds for a byte of each kind of matrix. Few rows wait for memory and many for arithmetic,
  // with a soft knee between.
  MatmulBytes matmul_costs(const StepShape& step, const RankDevice& device) const {
    const MatmulBytes reads = matmul_passes(step);
    const auto cost = [&](double times, double rows, Precision held) {
      constexpr double numbers = 1024;
      const double reading = times / device.memory_speed;
      const double arithmetic =
          2 * rows * numbers / held.row_bytes(numbers) / (matmul_efficiency * device.flops);
      return std::sqrt(reading * reading + arithmetic * arithmetic);
    };
    const Precision run = sized_.precision;
    const double source = cost(reads.encoder, step.source_tokens, run);
    return {source, source, cost(1, step.decoder_tokens, run),
            cost(reads.head, step.samples, sized_.head_precision),
            cost(reads.experts, step.decoder_tokens * sized_.expert_share, run)};
  }

  // A 4-bit copy takes the same arithmetic as the weight that it replaces, but reads fewer bytes.
  static double saved_by_self_draft(const WeightPlacement& placement, const MatmulBytes& reads,
                                    const MatmulBytes& costs, const RankDevice& device) {
    MatmulBytes replaced = placement.streamed;
    replaced.encoder = replaced.cross = 0;
    if (replaced.total() == 0) return 0;
    const double before = replaced.dot(costs);
    const double reading = replaced.dot(reads) / device.memory_speed;
    const double less_reading = reading * placement.self_draft_weights / replaced.total();
    return before - std::sqrt(std::max(0.0, before * before - reading * reading) +
                              less_reading * less_reading);
  }

  double other_kernels(const StepShape& step, const RankShard& shard) const {
    const auto& [causal, windowed, bidirectional, cross] = shard.attention;
    const auto& [encoder, decoder] = shard.parts;
    const double scores = step.source_tokens * step.source_keys * bidirectional.columns +
                          step.decoder_tokens * (step.own_keys * causal.columns +
                                                 window_keys(step) * windowed.columns +
                                                 step.source_keys * cross.columns);
    const double columns =
        step.source_tokens * encoder.columns + step.decoder_tokens * decoder.columns;
    const double rows = step.source_tokens + step.decoder_tokens;
    const bool spills = !shard.device.is_gpu() && rows * sized_.model.width > cached_activations;
    const double logits = shard.work.head > 0 ? step.samples * sized_.model.vocabulary : 0;
    const int blocks = decoder.blocks + (step.source_tokens > 0 ? encoder.blocks : 0);
    return 4 * scores / (attention_efficiency * shard.device.flops) + blocks * block_seconds +
           (columns * column_bytes * (spills ? 2 : 1) + logits * logit_bytes) /
               shard.device.memory_speed;
  }

  double window_keys(const StepShape& step) const {
    return std::min<double>(step.own_keys, sized_.model.window);
  }

  double kv_cache_reading(const StepShape& step, const RankShard& shard) const {
    const auto& [causal, windowed, bidirectional, cross] = shard.attention;
    // A CPU takes as long to start on a head as to read this many of its keys.
    const double start = shard.device.is_gpu() ? 0 : 32;
    return (step.sequences_read * (start + step.own_keys) * causal.cache_bytes +
            step.sequences_read * (start + window_keys(step)) * windowed.cache_bytes +
            step.sources_read * (start + step.source_keys) * cross.cache_bytes) /
           shard.device.memory_speed;
  }

  // A GPU's matmuls are queued ahead, and take rows as they come.
  static double handling_pages(const WeightPlacement& placement, const MatmulBytes& reads,
                               const RankDevice& device) {
    const double bytes = placement.streamed.dot(reads);
    if (device.is_gpu() || bytes == 0) return 0;
    return bytes * (packing_flops / device.flops + page_seconds / placement.page_bytes);
  }

  RankStep time(const StepShape& step, const RankShard& shard,
                const WeightPlacement& placement) const {
    const RankDevice& device = shard.device;
    const MatmulBytes reads = passes(step);
    const MatmulBytes used = matmul_passes(step);
    const MatmulBytes costs = matmul_costs(step, device);
    const double matmuls = shard.work.dot(costs) -
                           (step.draft ? saved_by_self_draft(placement, used, costs, device) : 0);
    const double cache = kv_cache_reading(step, shard);
    const double paging = step.draft ? 0 : handling_pages(placement, reads, device);
    const double kernels = matmuls + paging + cache + other_kernels(step, shard);

    RankStep rank{.occupied = kernels, .delay = kernels};
    const double reading = std::min(matmuls, shard.work.dot(used) / device.memory_speed);
    rank.busy.memory = cache + (matmuls > 0 ? reading * reading / matmuls : 0);
    rank.busy.compute = kernels - rank.busy.memory;
    if (!step.draft && placement.streamed.dot(reads) > 0) {
      add_streaming(rank, step, shard, placement, costs, kernels / matmuls);
    }

    const auto& [encoder, decoder] = shard.parts;
    const double token_bytes = 4.0 * sized_.model.width;
    rank.busy.link =
        token_bytes * (step.source_tokens * (encoder.link_per_byte + decoder.link_per_byte) +
                       step.decoder_tokens * decoder.link_per_byte);
    rank.delay += rank.busy.link + decoder.link_latency + reads.encoder * encoder.link_latency;
    return rank;
  }

  // Transfers overlap the kernels that consume them. While resident weights or other ranks are at
  // work, they go on only until the ring is full.
  void add_streaming(RankStep& rank, const StepShape& step, const RankShard& shard,
                     const WeightPlacement& placement, const MatmulBytes& costs,
                     double kernels_per_matmul) const {
    const double consuming = placement.streamed.dot(costs) * kernels_per_matmul;
    const MatmulBytes reads = passes(step);
    const double bytes = placement.streamed.dot(reads);
    const double disk_speed = placed_.cluster.node_of(shard.rank).disk_speed *
                              placement.page_bytes / (placement.page_bytes + read_overhead_bytes);
    rank.busy.disk = placement.paged.dot(reads) / disk_speed;
    if (shard.device.is_gpu()) rank.busy.upload = bytes / shard.device.upload_speed;
    const double transfer = std::max(rank.busy.disk, rank.busy.upload);
    // Gaps are uneven and readers wake late, so only half of the ring is counted on.
    const double ring_fill = transfer * (placement.ring() - placement.page_bytes) / 2 / bytes;

    int gaps = 0;
    int visits = 0;
    for (const Section section : {encoder_section, decoder_section}) {
      if (section == encoder_section && step.source_tokens == 0) continue;
      if (placement.streamed_groups[section] == 0) continue;
      gaps += std::min(placement.streamed_groups[section], placement.resident_groups[section]);
      visits += std::min(placement.streamed_groups[section], shard.parts[section].stages);
    }
    const double resident = rank.occupied - consuming;
    // A resident head is one long gap.
    const double head = (shard.work.head - placement.streamed.head) * costs.head;
    const double exposed = transfer - std::min(head, ring_fill) -
                           std::min(resident - head, std::max(gaps, 1) * ring_fill);
    const double ahead = placed_.layout.shards.size() > 1 ? visits * ring_fill : 0;
    rank.occupied = resident + std::max(consuming, exposed);
    rank.delay = resident + std::max(consuming, exposed - ahead);
  }

  const SizedModel& sized_;
  const PlacedPipeline& placed_;
};

}  // namespace

StepTiming time_step(const PlacedPipeline& placed, const StepShape& step) {
  return StepCostModel(placed).time(step);
}

}  // namespace spillway
