#include "model/ties.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/log.h"
#include "model/families/families.h"
#include "model/read_rows.h"

namespace spillway {
namespace {

// Compares every row, because a fine-tuned head may differ from its embedding in a few rows only.
bool same_numbers(const Weight& one, const Weight& other) {
  if (one.stored == other.stored) return true;
  const DType type = one.stored->type == other.stored->type ? one.stored->type : DType::float32;
  const Bytes row_bytes = one.columns * size_of(type);
  const std::int64_t step = std::min(divide_up(mib, row_bytes), one.rows);
  std::vector<std::byte> left(step * row_bytes);
  std::vector<std::byte> right(step * row_bytes);
  for (std::int64_t first = 0; first < one.rows; first += step) {
    const std::int64_t count = std::min(step, one.rows - first);
    read_rows(one, first, count, type, left.data());
    read_rows(other, first, count, type, right.data());
    if (std::memcmp(left.data(), right.data(), count * row_bytes) != 0) return false;
  }
  return true;
}

// Points each member of the group at the weight that will hold its numbers.
void choose_holders(const Model& model, const std::vector<WeightId>& group,
                    const std::vector<bool>& is_read, std::vector<WeightId>& holder_of) {
  const auto& weights = model.weights;
  std::vector<WeightId> distinct;
  for (const WeightId id : group) {
    if (!weights[id].stored) continue;
    const auto twin = std::ranges::find_if(
        distinct, [&](WeightId earlier) { return same_numbers(weights[earlier], weights[id]); });
    if (twin == distinct.end()) {
      distinct.push_back(id);
    } else {
      holder_of[id] = *twin;
    }
  }
  for (const WeightId id : group) {
    if (!weights[id].stored) holder_of[id] = distinct.empty() ? group.front() : distinct.front();
  }
  if (distinct.size() < 2) return;
  warn("the config ties {} to {}, but the checkpoint stores different numbers; both are kept",
       weights[distinct[1]].names.front(), weights[distinct[0]].names.front());

  // No block reads `shared` itself, so if it matches nothing else its numbers need no place.
  const WeightId first = distinct.front();
  const auto reads_first = [&](WeightId id) { return is_read[id] && holder_of[id] == first; };
  if (std::ranges::none_of(group, reads_first)) std::ranges::replace(holder_of, first, distinct[1]);
}

}  // namespace

Model tie_weights(Architecture architecture) {
  Model model = std::move(architecture.model);
  auto& weights = model.weights;
  std::vector<bool> is_read(weights.size());  // of the weights that can be tied
  for (const Block& block : model.blocks) {
    if (const auto* embed = std::get_if<Embed>(&block.operation)) is_read[embed->tokens] = true;
    if (const auto* head = std::get_if<Head>(&block.operation)) is_read[head->linear.weight] = true;
  }

  std::vector<WeightId> holder_of(weights.size());
  std::iota(holder_of.begin(), holder_of.end(), 0);
  for (const auto& group : architecture.ties) {
    choose_holders(model, group, is_read, holder_of);
    std::map<WeightId, std::vector<std::string>> names;
    for (const WeightId id : group) {
      names[holder_of[id]].push_back(weights[id].names.front());
      if (weights[id].use == Weight::Use::matrix) weights[holder_of[id]].use = Weight::Use::matrix;
    }
    for (auto& [holder, all] : names) weights[holder].names = std::move(all);
  }

  // One weight remains of each tie, and the family declares its blocks again with the new ids.
  std::vector<WeightId> ids(weights.size());
  std::vector<Weight> held;
  for (WeightId id = 0; id < std::ssize(weights); ++id) {
    if (holder_of[id] != id) continue;
    ids[id] = static_cast<WeightId>(held.size());
    held.push_back(std::move(weights[id]));
  }
  for (WeightId id = 0; id < std::ssize(weights); ++id) ids[id] = ids[holder_of[id]];
  weights = std::move(held);
  model.blocks = declare_architecture(architecture.config, std::move(ids)).model.blocks;
  weights[std::get<Head>(model.blocks.back().operation).linear.weight].is_sensitive = true;
  return model;
}

}  // namespace spillway
