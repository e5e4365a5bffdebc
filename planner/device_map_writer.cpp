#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "planner/device_map.h"
#include "program/lowering.h"

namespace spillway {
namespace {

using NamedPlaces = std::vector<std::pair<std::string_view, Place>>;

// A small weight is always on its device. The map shows it with the nearest large one, so that a
// layer reads as one entry.
WeightId companion(const Model& model, const std::vector<WeightId>& block, WeightId id) {
  WeightId nearest = id;
  for (const WeightId other : block) {
    const Weight& weight = model.weights[other];
    if (weight.use == Weight::Use::small) continue;
    if (parent_module(weight.names[0]) == parent_module(model.weights[id].names[0])) return other;
    if (nearest == id) nearest = other;
  }
  return nearest;
}

// Every tensor's name and place, in order of use.
NamedPlaces tensor_places(const Plan& plan, const Model& model) {
  NamedPlaces places;
  std::vector<bool> seen(model.weights.size());
  for (const Stage& stage : plan.pipelines[0].stages) {
    for (int block = stage.first_block; block < stage.end_block; ++block) {
      const std::vector<WeightId> ids = weights_of(model, model.blocks[block]);
      for (const WeightId id : ids) {
        if (seen[id]) continue;
        seen[id] = true;
        const bool small = model.weights[id].use == Weight::Use::small;
        const Tier tier = plan.ranks[stage.rank].tiers[small ? companion(model, ids, id) : id];
        for (const std::string& name : model.weights[id].names) {
          places.emplace_back(name, Place{stage.rank, tier});
        }
      }
    }
  }
  return places;
}

Json spell(const Place& place, const Cluster& cluster) {
  const auto elsewhere = [](const Node& node) { return node.host != 0; };
  if (std::ranges::any_of(cluster.nodes, elsewhere)) return name_of(place);
  if (place.tier == Tier::gpu) return cluster.ranks[*place.rank].gpu;
  return name_of(*place.tier);
}

}  // namespace

Json write_device_map(const Plan& plan, const Model& model, const Cluster& cluster) {
  const NamedPlaces tensors = tensor_places(plan, model);
  std::map<std::string_view, Json> common;  // by module; null if its tensors differ
  for (const auto& [name, place] : tensors) {
    const Json spelling = spell(place, cluster);
    for (std::string_view module = name;; module = parent_module(module)) {
      Json& shared = common.try_emplace(module, spelling).first->second;
      if (shared != spelling) shared = nullptr;
      if (module.empty()) break;
    }
  }
  Json map = Json::object();
  for (const auto& [name, place] : tensors) {
    std::string_view module = name;
    while (!module.empty() && !common[parent_module(module)].is_null()) {
      module = parent_module(module);
    }
    map[std::string(module)] = common[module];
  }
  return map;
}

}  // namespace spillway
