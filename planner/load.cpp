#include "planner/load.h"

#include <algorithm>
#include <utility>

#include "planner/berths.h"

namespace spillway {
namespace {

double Work::* role_of(const SizedModel& sized, int block, WeightId id) {
  const Operation& operation = sized.model.blocks[block].operation;
  if (sized.model.weights[id].use != Weight::Use::matrix) return nullptr;
  if (const auto* embed = std::get_if<Embed>(&operation); embed && embed->tokens == id) {
    return nullptr;
  }
  if (std::holds_alternative<Head>(operation)) return &Work::head;
  const auto* attention = std::get_if<Attention>(&operation);
  if (attention && attention->kind == Attention::Kind::cross && id != attention->inputs[0].weight &&
      id != attention->output.weight) {
    return &Work::cross;
  }
  return sized.section_of(block) == encoder_section ? &Work::encoder : &Work::decoder;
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
class LoadCounter {
 public:
  explicit LoadCounter(const SizedModel& sized)
      : sized_(sized),
        weight_counted_for_(sized.model.weights.size(), -1),
        layer_counted_for_(sized.model.blocks.size(), -1) {}

  void add(Load& load, int index) {
    const Block& block = sized_.model.blocks[index];
    Load::Part& part = load.parts[sized_.section_of(index)];
    ++part.blocks;
    load.workspace.include(sized_.model, block);
    if (const auto* attention = std::get_if<Attention>(&block.operation)) {
      add_attention(load, *attention, block.layer);
    }
    for (const WeightId id : sized_.block_weights[index]) {
      const Weight& weight = sized_.model.weights[id];
      if (block.layer >= 0 && weight.use == Weight::Use::matrix) part.columns += weight.rows;
      if (std::exchange(weight_counted_for_[id], load.rank) != load.rank) add_weight(load, id);
    }
  }

 private:
  void add_attention(Load& load, const Attention& attention, int layer) {
    const Bytes slot = slot_bytes(attention, sized_.precision.type);
    Load::Heads& heads = load.attention[static_cast<int>(attention.kind)];
    heads.columns += attention.heads * attention.head_size;
    heads.cache_bytes += slot;
    if (attention.kind == Attention::Kind::bidirectional) return;
    if (std::exchange(layer_counted_for_[layer], load.rank) != load.rank) load.slot += slot;
  }

  void add_weight(Load& load, WeightId id) const {
    const Weight& weight = sized_.model.weights[id];
    if (weight.use == Weight::Use::small) load.small += sized_.singles[id].resident;
    if (weight.use != Weight::Use::matrix) return;
    load.work += sized_.singles[id].work;
    load.least_page = std::max(load.least_page, least_page_bytes(weight, sized_.precision));
    ++load.matrices;
  }

  const SizedModel& sized_;
  std::vector<Rank> weight_counted_for_;
  std::vector<Rank> layer_counted_for_;
};

void borrow_idle_cores(std::vector<Load>& loads, const Cluster& cluster) {
  std::vector<int> working(cluster.nodes.size());
  for (const Load& load : loads) ++working[load.device.node];
  for (Load& load : loads) {
    RankDevice& device = load.device;
    const int share = cluster.nodes[device.node].cores / working[device.node];
    device = device.with_threads(std::max(device.threads, std::min(share, device.most_threads)));
  }
}

}  // namespace

Work& Work::operator+=(const Work& other) {
  encoder += other.encoder;
  cross += other.cross;
  decoder += other.decoder;
  head += other.head;
  return *this;
}

void Parcel::include(const Parcel& other) {
  weights.insert(weights.end(), other.weights.begin(), other.weights.end());
  block = other.block;
  work += other.work;
  resident += other.resident;
  bytes += other.bytes;
  stand_in += other.stand_in;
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
      Parcel& single = singles[id];
      single.block = block;
      if (const auto role = role_of(*this, block, id)) single.work.*role += single.bytes;
      if (single.section() == decoder_section) {
        single.stand_in = resident_bytes(model.weights[id], stand_in_precision(precision));
      }
    }
  }
}

Layout lay_out(const SizedModel& sized, const Cluster& cluster,
               std::span<const Rank> rank_of_block) {
  Layout layout{.stages = stages_of(sized, rank_of_block)};
  layout.load_of_block.resize(rank_of_block.size());
  std::vector<Stage> by_rank = layout.stages;
  std::ranges::stable_sort(by_rank, {}, &Stage::rank);

  LoadCounter counter(sized);
  for (const Stage& stage : by_rank) {
    if (layout.loads.empty() || layout.loads.back().rank != stage.rank) {
      layout.loads.push_back({.rank = stage.rank, .device = cluster.ranks[stage.rank]});
    }
    Load& load = layout.loads.back();
    for (int block = stage.first_block; block < stage.end_block; ++block) {
      counter.add(load, block);
      layout.load_of_block[block] = static_cast<int>(layout.loads.size()) - 1;
    }
    Load::Part& part = load.parts[sized.section_of(stage.first_block)];
    ++part.stages;
    if (stage.end_block < std::ssize(rank_of_block) &&
        rank_of_block[stage.end_block] != stage.rank) {
      const Link& link = cluster.link(stage.rank, rank_of_block[stage.end_block]);
      part.link_latency += link.latency;
      part.link_per_byte += 1 / link.speed;
    }
  }
  borrow_idle_cores(layout.loads, cluster);
  return layout;
}

std::optional<Layout> taking_turns(const Layout& layout, const Cluster& cluster) {
  std::vector<int> cores(cluster.nodes.size());
  for (const Node& node : cluster.nodes) cores[node.host] += node.cores;
  std::optional<Layout> turns;
  for (std::size_t i = 0; i < layout.loads.size(); ++i) {
    const RankDevice& device = cluster.ranks[layout.loads[i].rank];
    const int threads = std::min(device.most_threads, cores[cluster.nodes[device.node].host]);
    if (device.is_gpu() || threads <= layout.loads[i].device.threads) continue;
    if (!turns) turns = layout;
    turns->loads[i].device = device.with_threads(threads);
  }
  return turns;
}

void Holding::add(const Parcel& parcel, Tier tier, const RankDevice& device, bool drafts) {
  const bool resident = tier == own_tier(device);
  weights[tier] += resident ? parcel.resident : parcel.bytes;
  if (!parcel.has_matrix()) return;
  ++(resident ? resident_parcels : streamed_parcels)[parcel.section()];
  if (resident) return;
  streamed += parcel.work;
  if (drafts) stand_ins += parcel.stand_in;
  largest_streamed = std::max(largest_streamed, parcel.bytes);
  if (tier == Tier::disk) paged += parcel.work;
}

MemoryUse memory_use(const SizedModel& sized, const Layout& layout, const Load& load,
                     const Holding& holding, const Pipeline& pipeline) {
  const Tier own = own_tier(load.device);
  MemoryUse use{.weights = holding.weights};
  use.weights[own] += load.small + holding.stand_ins;
  use.cache[own] = load.slot * pipeline.cache_slots;
  use.buffers[own] = load.workspace.bytes(pipeline, sized.precision) + holding.ring();
  use.buffers.cpu += host_overhead_bytes(
      sized.model, pipeline, static_cast<int>(layout.loads.size()), load.device.threads);
  if (own != Tier::gpu) return use;
  if (layout.stages.size() > 1) {
    use.buffers.gpu += berth_bytes(load.workspace, pipeline) * pipeline.steps_in_flight;
  }
  if (holding.paged.total() > 0) use.buffers.cpu += holding.ring();
  return use;
}

}  // namespace spillway
