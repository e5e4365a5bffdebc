#include "planner/rank_shard.h"

#include <algorithm>
#include <utility>

#include "program/lowering.h"

namespace spillway {
namespace {

double MatmulBytes::* role_of(Rows rows, Section section) {
  if (rows == Rows::sources) return &MatmulBytes::cross;
  if (rows == Rows::samples) return &MatmulBytes::head;
  if (rows == Rows::routed) return &MatmulBytes::experts;
  return section == encoder_section ? &MatmulBytes::encoder : &MatmulBytes::decoder;
}

AttentionKind kind_of(const AttentionOp& op) {
  if (op.attention->kind == Attention::Kind::cross) return cross_attention;
  if (op.kv.group == KvGroup::encoder) return encoder_attention;
  return op.kv.group == KvGroup::windowed ? windowed_attention : full_attention;
}

std::vector<Stage> stages_of(const SizedModel& sized, std::span<const Rank> rank_of_block) {
  std::vector<Stage> stages;
  for (int block = 0; block < std::ssize(rank_of_block); ++block) {
    if (block == 0 || block == sized.model.encoder_blocks ||
        rank_of_block[block] != stages.back().rank) {
      stages.push_back({rank_of_block[block], block, block});
    }
    ++stages.back().end_block;
  }
  return stages;
}

// `counted_for` has the last rank that each small weight was counted for, since blocks share some.
void add_block(RankShard& shard, const SizedModel& sized, int index,
               std::vector<Rank>& counted_for) {
  const SizedBlock& block = sized.blocks[index];
  RankShard::Part& part = shard.parts[sized.section_of(index)];
  ++part.blocks;
  part.columns += block.written_columns;
  shard.memory.include(block.memory);
  shard.min_page = std::max(shard.min_page, block.min_page);
  for (std::size_t kind = 0; kind < block.attention.size(); ++kind) {
    shard.attention[kind].columns += block.attention[kind].columns;
    shard.attention[kind].cache_bytes += block.attention[kind].cache_bytes;
  }
  shard.work += block.work;
  shard.matrices += block.matrices;
  for (const WeightId id : block.small_weights) {
    if (std::exchange(counted_for[id], shard.rank) != shard.rank) {
      shard.small += sized.singles[id].resident;
    }
  }
}

void borrow_idle_cores(std::vector<RankShard>& shards, const Cluster& cluster) {
  std::vector<int> working(cluster.nodes.size());
  for (const RankShard& shard : shards) ++working[shard.device.node];
  for (RankShard& shard : shards) {
    RankDevice& device = shard.device;
    const int share = cluster.nodes[device.node].cores / working[device.node];
    device = device.with_threads(std::max(device.threads, std::min(share, device.max_threads)));
  }
}

}  // namespace

MatmulBytes& MatmulBytes::operator+=(const MatmulBytes& other) {
  encoder += other.encoder;
  cross += other.cross;
  decoder += other.decoder;
  head += other.head;
  experts += other.experts;
  return *this;
}

void WeightGroup::include(const WeightGroup& other) {
  weights.insert(weights.end(), other.weights.begin(), other.weights.end());
  block = other.block;
  work += other.work;
  resident += other.resident;
  bytes += other.bytes;
  self_draft_bytes += other.self_draft_bytes;
}

SizedModel::SizedModel(const Model& model, Precision precision)
    : model(model), precision(precision) {
  for (const Weight& weight : model.weights) {
    singles.push_back({.weights = {static_cast<WeightId>(singles.size())},
                       .resident = resident_bytes(weight, precision),
                       .bytes = weight.bytes(precision)});
  }
  for (int index = 0; index < std::ssize(model.blocks); ++index) {
    const Resources resources = resources_of(lower(model, model.blocks[index]));
    SizedBlock& block = blocks.emplace_back(SizedBlock{.memory = {resources, precision.type}});
    for (const AttentionOp& op : resources.attention) {
      block.attention[kind_of(op)] = {1.0 * op.queries.columns,
                                      1.0 * op.kv.columns() * size_of(precision.type)};
    }
    for (const WeightUse& use : resources.weights) {
      const Weight& weight = model.weights[use.id];
      WeightGroup& single = singles[block.weights.emplace_back(use.id)];
      single.block = index;
      if (is_small(use.id)) block.small_weights.push_back(use.id);
      if (use.access == WeightUse::Access::lookup) continue;
      block.min_page = std::max(block.min_page, min_page_bytes(weight, precision));
      single.work.*role_of(use.rows, section_of(index)) += single.bytes;
      if (single.section() == decoder_section) {
        single.self_draft_bytes = resident_bytes(weight, self_draft_precision(precision));
      }
      if (model.blocks[index].layer >= 0) block.written_columns += weight.rows * use.share;
      if (use.rows == Rows::routed) expert_share = use.share;
      if (use.rows == Rows::samples) head_precision = weight.held(precision);
    }
  }
  for (const WeightGroup& single : singles) {
    blocks[single.block].work += single.work;
    blocks[single.block].matrices += single.has_matrix();
  }
}

Layout lay_out(const SizedModel& sized, const Cluster& cluster,
               std::span<const Rank> rank_of_block) {
  Layout layout{.stages = stages_of(sized, rank_of_block)};
  layout.shard_of_block.resize(rank_of_block.size());
  std::vector<Stage> by_rank = layout.stages;
  std::ranges::stable_sort(by_rank, {}, &Stage::rank);

  std::vector<Rank> counted_for(sized.model.weights.size(), -1);
  for (const Stage& stage : by_rank) {
    if (layout.shards.empty() || layout.shards.back().rank != stage.rank) {
      layout.shards.push_back({.rank = stage.rank, .device = cluster.ranks[stage.rank]});
    }
    RankShard& shard = layout.shards.back();
    for (int block = stage.first_block; block < stage.end_block; ++block) {
      add_block(shard, sized, block, counted_for);
      layout.shard_of_block[block] = static_cast<int>(layout.shards.size()) - 1;
    }
    RankShard::Part& part = shard.parts[sized.section_of(stage.first_block)];
    ++part.stages;
    if (stage.end_block < std::ssize(rank_of_block) &&
        rank_of_block[stage.end_block] != stage.rank) {
      const Link& link = cluster.link(stage.rank, rank_of_block[stage.end_block]);
      part.link_latency += link.latency;
      part.link_per_byte += 1 / link.speed;
    }
  }
  borrow_idle_cores(layout.shards, cluster);
  return layout;
}

std::optional<Layout> taking_turns(const Layout& layout, const Cluster& cluster,
                                   const Pipeline& pipeline) {
  if (pipeline.steps_in_flight > 1) return std::nullopt;
  std::vector<int> cores(cluster.nodes.size());
  for (const Node& node : cluster.nodes) cores[node.host] += node.cores;
  std::optional<Layout> turns;
  for (std::size_t i = 0; i < layout.shards.size(); ++i) {
    const RankDevice& device = cluster.ranks[layout.shards[i].rank];
    const int threads = std::min(device.max_threads, cores[cluster.nodes[device.node].host]);
    if (device.is_gpu() || threads <= layout.shards[i].device.threads) continue;
    if (!turns) turns = layout;
    turns->shards[i].device = device.with_threads(threads);
  }
  return turns;
}

void WeightPlacement::add(const WeightGroup& group, Tier tier, const RankDevice& device,
                          bool self_draft) {
  const bool resident = tier == own_tier(device);
  weights[tier] += resident ? group.resident : group.bytes;
  if (!group.has_matrix()) return;
  ++(resident ? resident_groups : streamed_groups)[group.section()];
  if (resident) return;
  streamed += group.work;
  if (self_draft) self_draft_weights += group.self_draft_bytes;
  largest_streamed = std::max(largest_streamed, group.bytes);
  if (tier == Tier::disk) paged += group.work;
}

MemoryUse memory_use(const PlacedPipeline& placed, const RankShard& shard,
                     const WeightPlacement& placement) {
  const auto& [sized, cluster, layout, pipeline, placements] = placed;
  const Tier own = own_tier(shard.device);
  MemoryUse use{.weights = placement.weights};
  use.weights[own] += shard.small + placement.self_draft_weights;
  use.cache[own] = shard.memory.kv().total(pipeline);
  use.buffers[own] = shard.memory.workspace_bytes(pipeline, sized.precision) + placement.ring();
  use.buffers.cpu += host_overhead_bytes(
      sized.model, pipeline, static_cast<int>(layout.shards.size()), shard.device.threads);
  if (own != Tier::gpu) return use;
  if (layout.stages.size() > 1) {
    use.buffers.gpu += shard.memory.activation_bytes(pipeline) * pipeline.steps_in_flight;
  }
  if (placement.paged.total() > 0) use.buffers.cpu += placement.ring();
  return use;
}

}  // namespace spillway
