#pragma once

#include <span>
#include <utility>
#include <vector>

namespace spillway {

// `items[parent]` for each of `parents`. An item's last use moves it, and earlier uses copy it.
template <typename Item>
std::vector<Item> inherit(std::vector<Item> items, std::span<const int> parents) {
  std::vector<int> heirs(items.size());
  for (const int parent : parents) ++heirs[parent];
  std::vector<Item> result;
  result.reserve(parents.size());
  for (const int parent : parents) {
    if (--heirs[parent] == 0) {
      result.push_back(std::move(items[parent]));
    } else {
      result.push_back(items[parent]);
    }
  }
  return result;
}

}  // namespace spillway
