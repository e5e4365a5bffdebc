#pragma once

#include <span>

#include "model/model.h"
#include "planner/cluster.h"
#include "program/plan.h"

// What a plan's caches cost the coordinator, and how they give way to a tight budget.
namespace spillway {

// The coordinator's PrefixTree, in rank 0's host memory wherever the pipeline runs: for each slot,
// a node of the tree and an entry of a hash table.
inline Bytes prefix_tree_bytes(const Pipeline& pipeline) {
  return Bytes{80} * pipeline.cache_slots;
}

// Takes the same share of every pipeline's slots beyond its `needed` ones, and no more than the
// budgets demand. False if the plan exceeds a budget even without those slots.
bool shrink_caches_to_fit(Plan& plan, std::span<const int> needed, const Model& model,
                          const Cluster& cluster);

}  // namespace spillway
