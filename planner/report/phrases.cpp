#include "planner/report/phrases.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "base/size.h"

namespace spillway {
namespace {

const char* kind_of(const Block& block) {
  return std::visit(Overloaded{
                        [](const Embed&) { return "embedding"; },
                        [](const Attention& attention) {
                          return attention.kind == Attention::Kind::cross ? "cross-attention"
                                                                          : "attention";
                        },
                        [](const FeedForward&) { return "feed-forward"; },
                        [](const MixtureOfExperts&) { return "experts"; },
                        [](const Normalize&) { return "norm"; },
                        [](const Project&) { return "projection"; },
                        [](const Head&) { return "head"; },
                    },
                    block.operation);
}

// Layers are numbered through the whole model, but people count the decoder's from 0.
int first_layer_of_section(const Model& model, const Stage& stage) {
  const int start = stage.first_block < model.encoder_blocks ? 0 : model.encoder_blocks;
  const auto first = std::find_if(model.blocks.begin() + start, model.blocks.end(),
                                  [](const Block& block) { return block.layer >= 0; });
  return first == model.blocks.end() ? 0 : first->layer;
}

}  // namespace

std::string count_of(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string format_rate(double rate) {
  return rate < 100 ? fmt::format("{:.3g}", rate) : fmt::format("{:.0f}", rate);
}

std::string format_seconds(double seconds) {
  if (seconds < 1e-3) return format_rate(seconds * 1e6) + " µs";
  if (seconds < 1) return format_rate(seconds * 1e3) + " ms";
  if (seconds < 600) return format_rate(seconds) + " s";
  if (seconds < 3 * 3600) return format_rate(seconds / 60) + " min";
  return format_rate(seconds / 3600) + " h";
}

std::string precision_phrase(const Plan& plan) {
  if (!plan.precision().quantized()) return std::string(name_of(plan.type));
  return fmt::format("{} with {}", name_of(plan.quantization), name_of(plan.type));
}

std::string model_phrase(const Report& report) {
  Bytes bytes = 0;
  for (const Weight& weight : report.model.weights) bytes += weight.bytes(report.plan.precision());
  return fmt::format("{}, {} in {}", report.model.family, format_size(bytes),
                     precision_phrase(report.plan));
}

std::string workload_phrase(const Report& report) {
  const Workload& workload = report.workload;
  return fmt::format(
      "{}: {} of {} in and {} out{}",
      workload.goal == Workload::Goal::latency ? "latency" : "throughput",
      count_of(workload.requests, "request"), count_of(workload.prompt_tokens, "token"),
      workload.answer_tokens,
      workload.sequences > 1 ? fmt::format(", {} sequences each", workload.sequences) : "");
}

std::string pipeline_phrase(const Pipeline& pipeline) {
  return fmt::format("{}, {} in flight of up to {} tokens, KV cache for {} tokens",
                     count_of(std::ssize(pipeline.stages), "stage"),
                     count_of(pipeline.steps_in_flight, "step"), pipeline.step_tokens,
                     pipeline.cache_slots);
}

std::string device_phrase(const Report& report, Rank rank) {
  const RankPlan& plan = report.plan.ranks[rank];
  return fmt::format(
      "{}, {}", report.cluster.node_of(rank).name,
      plan.gpu >= 0 ? fmt::format("GPU {}", plan.gpu) : count_of(plan.threads, "thread"));
}

std::string prediction_phrase(const Report& report) {
  return report.cluster.was_busy ? "predicted, from speeds measured on a busy machine"
                                 : "predicted, not measured";
}

std::string bottleneck_phrase(const Report& report) {
  static const std::map<std::string_view, std::string_view> activities = {
      {"compute", "arithmetic"},
      {"memory", "reading memory"},
      {"upload", "copying weights to the GPU"},
      {"disk", "reading the disk"},
      {"link", "sending activations"}};
  const auto& [rank, resource, share] = report.assessment.bottleneck;
  return fmt::format("{} on rank {}, {:.0f}% of the time", activities.at(resource), rank,
                     100 * share);
}

std::string advice_phrase(const Report& report) {
  if (report.advice.empty()) return "none of those that were planned would gain 5%";
  const Advice& best = report.advice.front();
  std::string phrase =
      fmt::format("{} would make it {:.1f} times as fast", best.change, best.speedup);
  if (!best.lossy) return phrase;
  phrase += ", with less accuracy";
  const auto lossless = std::ranges::find(report.advice, false, &Advice::lossy);
  if (lossless == report.advice.end()) return phrase;
  return fmt::format("{}; {}, {:.1f} times", phrase, lossless->change, lossless->speedup);
}

std::string stage_phrase(const Model& model, const Stage& stage) {
  const auto layer_at = [&](int block) {
    return block >= 0 && block < std::ssize(model.blocks) ? model.blocks[block].layer : -1;
  };
  const int base = first_layer_of_section(model, stage);
  const auto is_whole = [&](int layer) {
    return layer >= 0 && layer != layer_at(stage.first_block - 1) &&
           layer != layer_at(stage.end_block);
  };
  std::vector<std::string> parts;
  for (int block = stage.first_block; block < stage.end_block; ++block) {
    const int first = layer_at(block);
    if (!is_whole(first)) {
      const char* kind = kind_of(model.blocks[block]);
      parts.push_back(first < 0 ? kind : fmt::format("{} of layer {}", kind, first - base));
      continue;
    }
    while (block + 1 < stage.end_block && is_whole(layer_at(block + 1))) ++block;
    const int last = layer_at(block);
    parts.push_back(first == last ? fmt::format("layer {}", first - base)
                                  : fmt::format("layers {}-{}", first - base, last - base));
  }
  const char* section = stage.first_block < model.encoder_blocks ? "encoder " : "decoder ";
  return fmt::format("{}{}", model.has_encoder() ? section : "", fmt::join(parts, ", "));
}

std::vector<Rank> ranks_in(const Report& report, std::optional<int> pipeline) {
  std::vector<Rank> ranks;
  for (Rank rank = 0; rank < report.cluster.size(); ++rank) {
    if (report.assessment.ranks[rank].pipeline == pipeline) ranks.push_back(rank);
  }
  return ranks;
}

std::string blocks_phrase(const Report& report, Rank rank) {
  std::vector<std::string> stages;
  for (const Stage& stage : report.plan.pipelines[*report.assessment.ranks[rank].pipeline].stages) {
    if (stage.rank == rank) stages.push_back(stage_phrase(report.model, stage));
  }
  return fmt::format("{}", fmt::join(stages, "; "));
}

std::string idle_phrase(const Report& report) {
  const std::vector<Rank> idle = ranks_in(report, std::nullopt);
  if (idle.empty()) return "";
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < idle.size(); first = ++last) {
    while (last + 1 < idle.size() && idle[last + 1] == idle[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(idle[first])
                                 : fmt::format("{}-{}", idle[first], idle[last]));
  }
  return fmt::format("Left out: rank{} {}.", idle.size() > 1 ? "s" : "", fmt::join(runs, ", "));
}

Bytes shared_use(const Report& report, Rank rank, Tier tier) {
  const std::vector<RankDevice>& devices = report.cluster.ranks;
  Bytes used = 0;
  for (Rank other = 0; other < std::ssize(devices); ++other) {
    const bool shares =
        tier == Tier::gpu ? other == rank : devices[other].node == devices[rank].node;
    if (shares) used += report.assessment.ranks[other].memory.on(tier);
  }
  return used;
}

std::vector<Tier> tiers_of(const RankDevice& device) {
  if (device.is_gpu()) return {Tier::gpu, Tier::cpu, Tier::disk};
  return {Tier::cpu, Tier::disk};
}

}  // namespace spillway
