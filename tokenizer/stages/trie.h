#pragma once

#include <cstdint>
#include <string_view>

#include "tokenizer/stages/pair_map.h"

namespace spillway::tokenizing {

// Strings with a non-negative number each, searched for all that begin a text.
class Trie {
 public:
  explicit Trie(std::size_t expected_nodes = 0) : edges_(expected_nodes) {}

  void insert(std::string_view key, std::int32_t value) {
    Node* node = nullptr;
    for (const std::uint8_t byte : key) {
      const Node fresh{static_cast<std::int32_t>(edges_.size() + 1)};
      node = &edges_.emplace(node ? node->index : root, byte, fresh);
    }
    if (node) node->value = value;
  }

  // Calls `visit(length, value)` for each, shortest first.
  void for_each_prefix(std::string_view text, auto&& visit) const {
    std::int32_t index = root;
    for (std::size_t at = 0; at < text.size(); ++at) {
      const Node* node = edges_.find(index, static_cast<std::uint8_t>(text[at]));
      if (!node) return;
      if (node->value >= 0) visit(at + 1, node->value);
      index = node->index;
    }
  }

  bool empty() const { return edges_.size() == 0; }

 private:
  static constexpr std::int32_t root = 0;

  struct Node {
    std::int32_t index = root;
    std::int32_t value = -1;
  };

  PairMap<Node> edges_;  // from a node's index and a byte
};

}  // namespace spillway::tokenizing
