#include "planner/rank_shard.h"

#include <algorithm>
#include <utility>

#include "program/activation_buffer.h"

namespace spillway {
namespace {

double MatmulBytes::* role_of(const SizedModel& sized, int block, WeightId id) {
  const Operation& operation = sized.model.blocks[block].operation;
  if (sized.model.weights[id].use != Weight::Use::matrix) return nullptr;
  if (const auto* embed = std::get_if<Embed>(&operation); embed && embed->tokens == id) {
    return nullptr;
  }
  if (std::holds_alternative<Head>(operation)) return &MatmulBytes::head;
  const auto* attention = std::get_if<Attention>(&operation);
  if (attention && attention->kind == Attention::Kind::cross && id != attention->inputs[0].weight &&
      id != attention->output.weight) {
    return &MatmulBytes::cross;
  }
  return sized.section_of(block) == encoder_section ? &MatmulBytes::encoder : &MatmulBytes::decoder;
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

// Sums up one rank after another. What several blocks of a rank share is counted once.
class ShardCounter {
 public:
  explicit ShardCounter(const SizedModel& sized)
      : sized_(sized),
        weight_counted_for_(sized.model.weights.size(), -1),
        layer_counted_for_(sized.model.blocks.size(), -1) {}

  void add(RankShard& shard, int index) {
    const Block& block = sized_.model.blocks[index];
    RankShard::Part& part = shard.parts[sized_.section_of(index)];
    ++part.blocks;
    shard.workspace.include(sized_.model, block);
    if (const auto* attention = std::get_if<Attention>(&block.operation)) {
      add_attention(shard, *attention, block.layer);
    }
    for (const WeightId id : sized_.block_weights[index]) {
      const Weight& weight = sized_.model.weights[id];
      if (block.layer >= 0 && weight.use == Weight::Use::matrix) part.columns += weight.rows;
      if (std::exchange(weight_counted_for_[id], shard.rank) != shard.rank) add_weight(shard, id);
    }
  }

 private:
  void add_attention(RankShard& shard, const Attention& attention, int layer) {
    const Bytes slot = slot_bytes(attention, sized_.precision.type);
    RankShard::Heads& heads = shard.attention[static_cast<int>(attention.kind)];
    heads.columns += attention.heads * attention.head_size;
    heads.cache_bytes += slot;
    if (attention.kind == Attention::Kind::bidirectional) return;
    if (std::exchange(layer_counted_for_[layer], shard.rank) != shard.rank) shard.slot += slot;
  }

  void add_weight(RankShard& shard, WeightId id) const {
    const Weight& weight = sized_.model.weights[id];
    if (weight.use == Weight::Use::small) shard.small += sized_.singles[id].resident;
    if (weight.use != Weight::Use::matrix) return;
    shard.work += sized_.singles[id].work;
    shard.min_page = std::max(shard.min_page, min_page_bytes(weight, sized_.precision));
    ++shard.matrices;
  }

  const SizedModel& sized_;
  std::vector<Rank> weight_counted_for_;
  std::vector<Rank> layer_counted_for_;
};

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
  for (int block = 0; block < std::ssize(model.blocks); ++block) {
    for (const WeightId id : block_weights.emplace_back(weights_of(model.blocks[block]))) {
      WeightGroup& single = singles[id];
      single.block = block;
      if (const auto role = role_of(*this, block, id)) single.work.*role += single.bytes;
      if (single.section() == decoder_section) {
        single.self_draft_bytes =
            resident_bytes(model.weights[id], self_draft_precision(precision));
      }
    }
  }
}

Layout lay_out(const SizedModel& sized, const Cluster& cluster,
               std::span<const Rank> rank_of_block) {
  Layout layout{.stages = stages_of(sized, rank_of_block)};
  layout.shard_of_block.resize(rank_of_block.size());
  std::vector<Stage> by_rank = layout.stages;
  std::ranges::stable_sort(by_rank, {}, &Stage::rank);

  ShardCounter counter(sized);
  for (const Stage& stage : by_rank) {
    if (layout.shards.empty() || layout.shards.back().rank != stage.rank) {
      layout.shards.push_back({.rank = stage.rank, .device = cluster.ranks[stage.rank]});
    }
    RankShard& shard = layout.shards.back();
    for (int block = stage.first_block; block < stage.end_block; ++block) {
      counter.add(shard, block);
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

std::optional<Layout> taking_turns(const Layout& layout, const Cluster& cluster) {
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

void WeightPlacement::add(const WeightGroup& weight_group, Tier tier, const RankDevice& device,
                          bool drafts) {
  const bool resident = tier == own_tier(device);
  weights[tier] += resident ? weight_group.resident : weight_group.bytes;
  if (!weight_group.has_matrix()) return;
  ++(resident ? resident_groups : streamed_groups)[weight_group.section()];
  if (resident) return;
  streamed += weight_group.work;
  if (drafts) self_draft_weights += weight_group.self_draft_bytes;
  largest_streamed = std::max(largest_streamed, weight_group.bytes);
  if (tier == Tier::disk) paged += weight_group.work;
}

MemoryUse memory_use(const SizedModel& sized, const Layout& layout, const RankShard& shard,
                     const WeightPlacement& placement, const Pipeline& pipeline) {
  const Tier own = own_tier(shard.device);
  MemoryUse use{.weights = placement.weights};
  use.weights[own] += shard.small + placement.self_draft_weights;
  use.cache[own] = shard.slot * pipeline.cache_slots;
  use.buffers[own] = shard.workspace.bytes(pipeline, sized.precision) + placement.ring();
  use.buffers.cpu += host_overhead_bytes(
      sized.model, pipeline, static_cast<int>(layout.shards.size()), shard.device.threads);
  if (own != Tier::gpu) return use;
  if (layout.stages.size() > 1) {
    use.buffers.gpu +=
        activation_buffer_bytes(shard.workspace, pipeline) * pipeline.steps_in_flight;
  }
  if (placement.paged.total() > 0) use.buffers.cpu += placement.ring();
  return use;
}

}  // namespace spillway
