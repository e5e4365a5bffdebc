#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "program/step.h"

namespace spillway {

// Says which token each slot of the cache holds. Slots form a tree in which a slot's parent is the
// token before it, so a sequence is held by holding its last slot, and sequences that begin alike
// share their beginning.
class PrefixTree {
 public:
  static constexpr Slot root = -1;  // the empty sequence; holding it costs nothing

  // With `keeps_prefixes`, slots can be followed, even those that nobody holds any more until they
  // are needed again.
  PrefixTree(int capacity, bool keeps_prefixes);

  int capacity() const { return capacity_; }
  int held() const { return held_; }
  int available() const { return capacity_ - held_; }

  // Both extend a sequence that the caller holds, and move the hold to the slot returned.
  // `follow` finds a slot that has `token` already; `append` takes an available one to fill.
  std::optional<Slot> follow(Slot last, Token token);
  Slot append(Slot last, Token token, bool supersedes = false);

  // Extends a sequence and leaves its holders be. Until the new slot is published, nobody can
  // follow
  // it and it is not kept.
  Slot fork_scratch(Slot last, Token token);
  // One that `supersedes` is followed from now on, in place of an earlier copy of its token.
  void publish(Slot slot, bool supersedes = false);
  // Nobody can follow any part of this sequence any more.
  void withdraw(Slot last);

  // One more holder for a sequence that is held.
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
  std::vector<Node> nodes_;                           // by slot, as far as any has been used
  std::unordered_map<std::uint64_t, Slot> children_;  // by parent and token
  std::vector<Slot> empty_;
  // Slots without users, listed by age. A child goes idle before its parent, so the oldest is
  // always a leaf.
  Slot oldest_idle_ = none;
  Slot newest_idle_ = none;
};

}  // namespace spillway
