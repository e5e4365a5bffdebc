#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "program/step.h"

namespace spillway {

// Allocates KV cache slots and implements prefix caching, as a radix tree with one token per node.
// A slot's parent is the token before it, so holding a sequence's last slot holds all of it, and
// sequences with a common prefix share its slots.
class PrefixTree {
 public:
  static constexpr Slot root = -1;  // the empty sequence; holding it costs nothing

  // `keeps_prefixes` turns prefix caching on: released slots stay cached until they are evicted.
  PrefixTree(int capacity, bool keeps_prefixes);

  int capacity() const { return capacity_; }
  int held() const { return held_; }
  int available() const { return capacity_ - held_; }

  // Both extend a sequence that the caller holds, and move the hold to the slot returned. `follow`
  // looks up a cached slot for `token`; `append` allocates a new one.
  std::optional<Slot> follow(Slot last, Token token);
  Slot append(Slot last, Token token, bool supersedes = false);

  // Extends a sequence without moving any hold. The new slot stays out of the prefix cache until it
  // is published.
  Slot fork_scratch(Slot last, Token token);
  // With `supersedes`, the slot replaces an earlier copy of its token in the prefix cache.
  void publish(Slot slot, bool supersedes = false);
  // Removes the whole sequence from the prefix cache.
  void withdraw(Slot last);

  // Adds a holder to a sequence that already has one.
  void share(Slot last);
  void release(Slot last);

 private:
  static constexpr Slot none = -1;

  struct Node {
    Slot parent = root;
    Token token = 0;
    int users = 0;  // holders, and children that have users
    bool kept = false;
    Slot older = none;
    Slot newer = none;
  };

  Slot take_slot();
  void forget(Slot slot);
  void push_idle(Slot slot);
  void remove_idle(Slot slot);

  int capacity_;
  bool keeps_prefixes_;
  int held_ = 0;
  std::vector<Node> nodes_;                           // by slot, up to the highest used
  std::unordered_map<std::uint64_t, Slot> children_;  // by parent and token
  std::vector<Slot> empty_;
  // The LRU list of slots without users. A child goes idle before its parent, so the oldest is
  // always a leaf.
  Slot oldest_idle_ = none;
  Slot newest_idle_ = none;
};

}  // namespace spillway
