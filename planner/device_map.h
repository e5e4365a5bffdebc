#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "model/model.h"
#include "planner/cluster.h"
#include "program/plan.h"

// Device maps: JSON from module names to places, as accelerate writes them or with ranks.
namespace spillway {

// Where a map wants a weight. What it does not say is the planner's to choose.
struct Place {
  std::optional<Rank> rank;
  std::optional<Tier> tier;

  bool operator==(const Place&) const = default;
};

std::string name_of(const Place& place);

// The place of each weight, by WeightId. Refuses a map with every problem found: unknown names
// and places, weights left out, ties that are split and blocks divided between ranks.
std::vector<Place> read_device_map(const Json& map, const Model& model, const Cluster& cluster);

// The shortest map of the plan's first pipeline. For a single host it uses accelerate's places.
Json write_device_map(const Plan& plan, const Model& model, const Cluster& cluster);

// The rank that `places` give a block, if they do. Small weights count only if it has no others.
std::optional<Rank> demanded_rank(const Model& model, const Block& block,
                                  const std::vector<Place>& places);

// "a.b" for "a.b.c", and "" for "a".
std::string_view parent_module(std::string_view name);

}  // namespace spillway
