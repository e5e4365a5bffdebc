#include "model/blocks.h"

#include <type_traits>

namespace spillway {
namespace {

// Calls `visit` on each weight id within a part of a block, const or not, in reading order.
template <typename Visit>
struct Walk {
  Visit visit;

  template <typename... Parts>
  void each(Parts&... parts) {
    ((*this)(parts), ...);
  }

  template <typename Part>
  void operator()(Part& part) {
    using Type = std::remove_const_t<Part>;
    if constexpr (std::is_same_v<Type, WeightId>) {
      visit(part);
    } else if constexpr (requires { part.has_value(); }) {
      if (part) each(*part);
    } else if constexpr (std::is_same_v<Type, Linear>) {
      each(part.weight, part.bias);
    } else if constexpr (std::is_base_of_v<Norm, Type>) {
      each(part.scale, part.bias);
    } else if constexpr (std::is_same_v<Type, Embed>) {
      each(part.tokens, part.project, part.positions, part.norm);
    } else if constexpr (std::is_same_v<Type, Attention>) {
      if (!part.norm.after) each(part.norm);
      for (auto& input : part.inputs) each(input);
      each(part.query_norm, part.key_norm);
      if (part.relative_bias) each(part.relative_bias->table);
      each(part.output);
      if (part.norm.after) each(part.norm);
    } else if constexpr (std::is_same_v<Type, FeedForward>) {
      if (!part.norm.after) each(part.norm);
      each(part.gate, part.up, part.down);
      if (part.norm.after) each(part.norm);
    } else if constexpr (std::is_same_v<Type, Normalize>) {
      each(part.norm);
    } else {
      each(part.linear);
    }
  }
};

template <typename Visit>
Walk(Visit) -> Walk<Visit>;

}  // namespace

std::vector<WeightId> weights_of(const Block& block) {
  std::vector<WeightId> ids;
  std::visit(Walk{[&](WeightId id) { ids.push_back(id); }}, block.operation);
  return ids;
}

void renumber_weights(Block& block, const std::vector<WeightId>& new_ids) {
  std::visit(Walk{[&](WeightId& id) { id = new_ids[id]; }}, block.operation);
}

}  // namespace spillway
