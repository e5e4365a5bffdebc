#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "tokenizer/stages/pair_map.h"

namespace spillway::tokenizing {

// Strings with a non-negative number each, searched for all that begin a text.
class Trie {
 public:
  explicit Trie(std::size_t expected_nodes = 0) : edges_(expected_nodes) {}

  void insert(std::string_view key, std::int32_t value) {
    if (key.empty()) return;
    Node* node = &first_[static_cast<std::uint8_t>(key[0])];
    if (node->index == absent) node->index = size_++;
    for (const std::uint8_t byte : key.substr(1)) {
      node = &edges_.emplace(node->index, byte, {});
      if (node->index == absent) node->index = size_++;
    }
    node->value = value;
  }

  // Calls `visit(length, value)` for each, shortest first. `text` is not empty.
  void for_each_prefix(std::string_view text, auto&& visit) const {
    const Node* node = &first_[static_cast<std::uint8_t>(text[0])];
    if (node->index == absent) return;
    for (std::size_t length = 1; node; ++length) {
      if (node->value >= 0) visit(length, node->value);
      if (length == text.size()) return;
      node = edges_.find(node->index, static_cast<std::uint8_t>(text[length]));
    }
  }

  bool empty() const { return size_ == 0; }

 private:
  static constexpr std::int32_t absent = -1;

  struct Node {
    std::int32_t index = absent;
    std::int32_t value = -1;
  };

  std::array<Node, 256> first_;  // by first byte, where most searches end
  PairMap<Node> edges_;          // from a node's index and a byte
  std::int32_t size_ = 0;
};

}  // namespace spillway::tokenizing
