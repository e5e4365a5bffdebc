#include "planner/search/groups.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <numeric>
#include <set>

#include "base/error.h"

namespace spillway {
namespace {

// Disjoint sets whose members may each demand a value. Sets that disagree cannot be joined.
template <typename Value>
class DisjointSets {
 public:
  explicit DisjointSets(std::vector<std::optional<Value>> demands)
      : demands_(std::move(demands)), parents_(demands_.size()) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  // The set's lowest member.
  int leader(int member) {
    while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
    return member;
  }

  std::optional<Value> demand(int member) { return demands_[leader(member)]; }

  bool join(int one, int other) {
    const auto [low, high] = std::minmax({leader(one), leader(other)});
    if (demands_[low] && demands_[high] && demands_[low] != demands_[high]) return false;
    if (!demands_[low]) demands_[low] = demands_[high];
    parents_[high] = low;
    return true;
  }

 private:
  std::vector<std::optional<Value>> demands_;
  std::vector<int> parents_;
};

void check_classes(const Model& model, const std::vector<std::string>& no_split) {
  std::set<std::string> classes;
  for (const auto& [name, module_class] : model.modules) classes.insert(module_class);
  for (const std::string& name : no_split) {
    if (classes.contains(name)) continue;
    refuse("--no-split: this model has no module of class '{}'; its classes are {}", name,
           fmt::join(classes, ", "));
  }
}

// The large weights of each outermost module of these classes.
std::map<std::string, std::vector<WeightId>> unsplit_modules(
    const SizedModel& sized, const std::vector<std::string>& classes) {
  std::set<std::string_view> unsplit;
  for (const auto& [name, module_class] : sized.model.modules) {
    if (std::ranges::count(classes, module_class) > 0) unsplit.insert(name);
  }
  std::map<std::string, std::vector<WeightId>> modules;
  for (WeightId id = 0; id < std::ssize(sized.singles); ++id) {
    if (sized.is_small(id)) continue;
    for (std::string_view name : sized.model.weights[id].names) {
      std::optional<std::string_view> outermost;
      while (!name.empty()) {
        name = parent_module(name);
        if (unsplit.contains(name)) outermost = name;
      }
      if (outermost) modules[std::string(*outermost)].push_back(id);
    }
  }
  return modules;
}

void join_ties(const SizedModel& sized, DisjointSets<Rank>& blocks) {
  for (int block = 0; block < std::ssize(sized.blocks); ++block) {
    for (const WeightId id : sized.blocks[block].weights) {
      const int other = sized.singles[id].block;
      if (sized.is_small(id) || blocks.join(block, other)) continue;
      refuse("the device map puts {} and {} on different ranks, but they share {}",
             sized.model.blocks[block].name, sized.model.blocks[other].name,
             fmt::join(sized.model.weights[id].names, " = "));
    }
  }
}

// A final norm is not worth a stage of its own.
void join_norms(const Model& model, DisjointSets<Rank>& blocks) {
  for (int block = 1; block < std::ssize(model.blocks); ++block) {
    if (!std::holds_alternative<Normalize>(model.blocks[block].operation)) continue;
    blocks.join(block, block < model.encoder_blocks ? block - 1 : block + 1);
  }
}

std::vector<BlockGroup> make_block_groups(const SizedModel& sized, DisjointSets<Rank>& sets) {
  std::vector<BlockGroup> block_groups;
  std::map<int, std::size_t> group_of_leader;
  std::vector<bool> counted(sized.singles.size());
  for (int index = 0; index < std::ssize(sized.model.blocks); ++index) {
    const Block& block = sized.model.blocks[index];
    const auto [entry, is_new] =
        group_of_leader.try_emplace(sets.leader(index), block_groups.size());
    if (is_new) {
      block_groups.push_back({.rank = sets.demand(index)});
      if (block.layer >= 0) block_groups.back().layer_of = sized.section_of(index);
    }
    BlockGroup& group = block_groups[entry->second];
    group.blocks.push_back(index);
    group.memory.include(sized.blocks[index].memory);
    for (const WeightId id : sized.blocks[index].weights) {
      if (counted[id]) continue;
      counted[id] = true;
      group.bytes += sized.singles[id].resident;
      group.work += sized.singles[id].work;
    }
  }
  return block_groups;
}

std::vector<WeightGroup> make_weight_groups(const SizedModel& sized, DisjointSets<Tier>& sets) {
  std::map<WeightId, WeightGroup> by_leader;
  for (WeightId id = 0; id < std::ssize(sized.singles); ++id) {
    if (sized.is_small(id)) continue;
    WeightGroup& group = by_leader[sets.leader(id)];
    group.include(sized.singles[id]);
    group.tier = sets.demand(id);
  }
  std::vector<WeightGroup> weight_groups;
  weight_groups.reserve(by_leader.size());
  for (auto& [leader, group] : by_leader) weight_groups.push_back(std::move(group));

  // Bytes read for every token come first, then those read for every source, then lookup tables.
  // Among equals, multiples of the golden ratio scatter any number of them over the whole model.
  std::ranges::stable_sort(weight_groups, std::greater(), [](const WeightGroup& group) {
    const double hot = group.work.per_token() / group.bytes;
    return std::tuple(hot, group.has_matrix(), group.bytes,
                      std::fmod(group.block * std::numbers::phi, 1.0));
  });
  return weight_groups;
}

}  // namespace

Bytes ModelGroups::bytes() const {
  Bytes total = 0;
  for (const BlockGroup& group : block_groups) total += group.bytes;
  return total;
}

std::vector<Rank> ModelGroups::by_block(std::span<const Rank> rank_of_group) const {
  std::vector<Rank> ranks;
  for (std::size_t index = 0; index < block_groups.size(); ++index) {
    const std::vector<int>& blocks = block_groups[index].blocks;
    ranks.resize(std::max<std::size_t>(ranks.size(), blocks.back() + 1));
    for (const int block : blocks) ranks[block] = rank_of_group[index];
  }
  return ranks;
}

ModelGroups group_model(const SizedModel& sized, const std::vector<std::string>& no_split,
                        const std::vector<Place>& places) {
  const Model& model = sized.model;
  check_classes(model, no_split);
  std::vector<std::optional<Rank>> ranks(model.blocks.size());
  std::vector<std::optional<Tier>> tiers(model.weights.size());
  if (!places.empty()) {
    std::ranges::transform(model.blocks, ranks.begin(),
                           [&](const Block& block) { return demanded_rank(model, block, places); });
    std::ranges::transform(places, tiers.begin(), &Place::tier);
  }
  DisjointSets<Rank> blocks(std::move(ranks));
  DisjointSets<Tier> weights(std::move(tiers));

  join_ties(sized, blocks);
  for (const auto& [name, ids] :
       unsplit_modules(sized, no_split.empty() ? model.layer_classes : no_split)) {
    for (const WeightId id : ids) {
      const bool whole = blocks.join(sized.singles[ids[0]].block, sized.singles[id].block) &&
                         weights.join(ids[0], id);
      if (whole || no_split.empty()) continue;
      refuse("--no-split keeps each {} whole, but the device map puts {} on {} and {} on {}",
             model.modules.at(name), model.weights[ids[0]].names[0], name_of(places[ids[0]]),
             model.weights[id].names[0], name_of(places[id]));
    }
  }
  join_norms(model, blocks);
  return {make_block_groups(sized, blocks), make_weight_groups(sized, weights)};
}

}  // namespace spillway
