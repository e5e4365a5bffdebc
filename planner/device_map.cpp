#include "planner/device_map.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/suggest.h"
#include "planner/budget.h"
#include "program/lowering.h"

namespace spillway {
namespace {

constexpr std::size_t max_problems_shown = 40;

Place parse_place(const Json& value, const Cluster& cluster) {
  const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
  if (const auto gpu = parse_gpu_number(text == "cuda" ? "0" : text)) {
    return {rank_of_gpu(cluster, *gpu), Tier::gpu};
  }
  if (text == "cpu") return {.tier = Tier::cpu};
  if (text == "disk") return {.tier = Tier::disk};

  static const std::map<std::string, std::optional<Tier>> tiers = {
      {"gpu", Tier::gpu}, {"cpu", Tier::cpu}, {"disk", Tier::disk}, {"auto", std::nullopt}};
  const std::size_t slash = text.find('/');
  const std::optional<Rank> rank = parse_gpu_number(text.substr(0, slash));
  const auto tier = tiers.find(text.substr(slash + 1));
  if (!rank || tier == tiers.end()) {
    refuse("'{}' is not a place; use a GPU's number, \"cpu\", \"disk\" or RANK/TIER", text);
  }
  if (*rank >= cluster.size()) {
    refuse("there is no rank {}: the last is rank {}", *rank, cluster.size() - 1);
  }
  if (tier->second == Tier::gpu && !cluster.ranks[*rank].is_gpu()) {
    refuse("rank {} has no GPU", *rank);
  }
  return {rank, tier->second};
}

// Narrows `place` by what `other` says. False if they contradict each other.
bool merge(Place& place, const Place& other) {
  const auto narrow = [](auto& mine, const auto& theirs) {
    if (!mine) mine = theirs;
    return !theirs || mine == theirs;
  };
  return narrow(place.rank, other.rank) && narrow(place.tier, other.tier);
}

class MapReader {
 public:
  MapReader(const Model& model, const Cluster& cluster) : model_(model), cluster_(cluster) {
    known_.insert("");
    for (const auto& [name, module_class] : model.modules) known_.insert(name);
    for (const auto& [name, bytes] : module_sizes(model, model.stored_type)) known_.insert(name);
    for (const Weight& weight : model.weights) {
      known_.insert(weight.names.begin(), weight.names.end());
    }
  }

  std::vector<Place> read(const Json& map) {
    for (const auto& [key, value] : map.items()) add_entry(key, value);
    std::vector<Place> places;
    places.reserve(model_.weights.size());
    for (const Weight& weight : model_.weights) places.push_back(place_of(weight));
    for (const std::string& name : left_out_) {
      problems_.push_back(fmt::format("'{}' has no place", name));
    }
    for (const Block& block : model_.blocks) check_on_one_rank(block, places);
    if (problems_.empty()) return places;

    if (const std::size_t count = problems_.size(); count > max_problems_shown) {
      problems_.resize(max_problems_shown);
      problems_.push_back(fmt::format("and {} more", count - max_problems_shown));
    }
    refuse("the device map cannot be used:\n  {}", fmt::join(problems_, "\n  "));
  }

 private:
  struct Entry {
    Place place;
    std::string spelling;
  };

  // Maps inferred from the bare model lack the base prefix.
  std::string full_name(const std::string& key) const {
    const std::string prefixed = model_.base_prefix + "." + key;
    return !known_.contains(key) && known_.contains(prefixed) ? prefixed : key;
  }

  void add_entry(const std::string& key, const Json& value) {
    const std::string name = full_name(key);
    if (!known_.contains(name)) {
      problems_.push_back(fmt::format("'{}' is not in this model{}", key, suggestion(key)));
      return;
    }
    Entry entry{.spelling = value.dump()};
    try {
      entry.place = parse_place(value, cluster_);
    } catch (const Refusal& refusal) {
      problems_.push_back(fmt::format("'{}': {}", key, refusal.what()));
    }
    const auto [earlier, is_new] = entries_.emplace(name, entry);
    if (!is_new && earlier->second.place != entry.place) {
      problems_.push_back(fmt::format("'{}' is given both {} and {}", name,
                                      earlier->second.spelling, entry.spelling));
    }
  }

  std::string suggestion(const std::string& key) const {
    if (problems_.size() >= max_problems_shown) return "";
    const std::string prefix = model_.base_prefix + ".";
    std::vector<std::string> names;
    for (const std::string& name : known_) {
      if (!name.empty()) names.push_back(name);
      if (name.starts_with(prefix)) names.push_back(name.substr(prefix.size()));
    }
    return did_you_mean(key, names);
  }

  const Entry* most_specific(std::string_view name) const {
    for (;; name = parent_module(name)) {
      if (const auto found = entries_.find(name); found != entries_.end()) return &found->second;
      if (name.empty()) return nullptr;
    }
  }

  Place place_of(const Weight& weight) {
    Place place;
    bool agree = true;
    std::vector<std::string> given;
    for (const std::string& name : weight.names) {
      if (const Entry* entry = most_specific(name)) {
        agree = merge(place, entry->place) && agree;
        given.push_back(fmt::format("{} on {}", name, entry->spelling));
      }
    }
    if (given.empty() && !weight.compute) left_out_.insert(unmapped_module(weight.names[0]));
    if (!agree && weight.use != Weight::Use::small) {
      problems_.push_back(
          fmt::format("tied parameters are one tensor, but the map puts {}; give them the same "
                      "place, or name only one of them",
                      fmt::join(given, " and ")));
    }
    return place;
  }

  // The largest module around a weight of which the map names no part, so that a forgotten layer
  // is one problem and not a dozen.
  std::string unmapped_module(std::string_view name) const {
    for (auto parent = parent_module(name); !parent.empty(); parent = parent_module(parent)) {
      const std::string inside = std::string(parent) + ".";
      const auto next = entries_.lower_bound(inside);
      if (next != entries_.end() && next->first.starts_with(inside)) break;
      name = parent;
    }
    return std::string(name);
  }

  void check_on_one_rank(const Block& block, const std::vector<Place>& places) {
    std::map<Rank, std::string> parts;
    for (const WeightId id : weights_of(model_, block)) {
      const Weight& weight = model_.weights[id];
      if (weight.use == Weight::Use::small || !places[id].rank) continue;
      parts.try_emplace(*places[id].rank,
                        fmt::format("{} on rank {}", weight.names[0], *places[id].rank));
    }
    if (parts.size() < 2) return;
    problems_.push_back(fmt::format("the block {} runs on one rank, but the map puts {} and {}",
                                    block.name, parts.begin()->second, parts.rbegin()->second));
  }

  const Model& model_;
  const Cluster& cluster_;
  std::set<std::string> known_;
  std::map<std::string, Entry, std::less<>> entries_;
  std::set<std::string> left_out_;
  std::vector<std::string> problems_;
};

}  // namespace

std::string name_of(const Place& place) {
  const char* tier = place.tier ? name_of(*place.tier) : "auto";
  return place.rank ? fmt::format("{}/{}", *place.rank, tier) : tier;
}

std::vector<Place> read_device_map(const Json& map, const Model& model, const Cluster& cluster) {
  if (!map.is_object()) refuse("a device map is a JSON object from module names to places");
  return MapReader(model, cluster).read(map);
}

std::optional<Rank> demanded_rank(const Model& model, const Block& block,
                                  const std::vector<Place>& places) {
  std::vector<WeightId> ids = weights_of(model, block);
  const auto is_small = [&](WeightId id) { return model.weights[id].use == Weight::Use::small; };
  if (!std::ranges::all_of(ids, is_small)) std::erase_if(ids, is_small);
  for (const WeightId id : ids) {
    if (places[id].rank) return places[id].rank;
  }
  return std::nullopt;
}

std::string_view parent_module(std::string_view name) {
  const std::size_t dot = name.rfind('.');
  return dot == std::string_view::npos ? std::string_view() : name.substr(0, dot);
}

}  // namespace spillway
