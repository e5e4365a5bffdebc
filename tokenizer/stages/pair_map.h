#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace spillway::tokenizing {

// A hash table from two non-negative integers to a small value, in one array: merges and trie
// edges number hundreds of thousands, and are looked up for every byte of text.
template <typename Value>
class PairMap {
 public:
  explicit PairMap(std::size_t expected = 0) : slots_(2 * expected + 2) {}

  const Value* find(std::int32_t first, std::int32_t second) const {
    const Slot& slot = slots_[place(key_of(first, second))];
    return slot.key == vacant ? nullptr : &slot.value;
  }

  // The pair's value, which becomes `initial` if it had none.
  Value& emplace(std::int32_t first, std::int32_t second, const Value& initial) {
    if (4 * (size_ + 1) > 3 * slots_.size()) grow();
    const std::uint64_t key = key_of(first, second);
    Slot& slot = slots_[place(key)];
    if (slot.key == vacant) {
      slot = {key, initial};
      ++size_;
    }
    return slot.value;
  }

  std::size_t size() const { return size_; }

 private:
  static constexpr std::uint64_t vacant = ~std::uint64_t{0};

  struct Slot {
    std::uint64_t key = vacant;
    Value value{};
  };

  static std::uint64_t key_of(std::uint64_t first, std::uint64_t second) {
    return first << 32 | second;
  }

  std::size_t place(std::uint64_t key) const {
    constexpr std::uint64_t golden_ratio = 0x9E3779B97F4A7C15;
    std::size_t at = ((key * golden_ratio) >> 32) * slots_.size() >> 32;
    while (slots_[at].key != key && slots_[at].key != vacant) {
      if (++at == slots_.size()) at = 0;
    }
    return at;
  }

  void grow() {
    const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(3 * slots_.size() / 2));
    for (const Slot& slot : old) {
      if (slot.key != vacant) slots_[place(slot.key)] = slot;
    }
  }

  std::vector<Slot> slots_;
  std::size_t size_ = 0;
};

}  // namespace spillway::tokenizing
