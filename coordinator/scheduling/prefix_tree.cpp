#include "coordinator/scheduling/prefix_tree.h"

#include <algorithm>

#include "base/error.h"

namespace spillway {
namespace {

// Once idle slots exceed both this and the slots held, evicting beats touching fresh memory.
constexpr int ample_idle_slots = 1 << 16;

std::uint64_t edge(Slot parent, Token token) {
  return std::uint64_t{static_cast<std::uint32_t>(token)} << 32 |
         static_cast<std::uint32_t>(parent);
}

}  // namespace

PrefixTree::PrefixTree(int capacity, bool keeps_prefixes)
    : capacity_(capacity), keeps_prefixes_(keeps_prefixes) {}

std::optional<Slot> PrefixTree::follow(Slot last, Token token) {
  const auto found = children_.find(edge(last, token));
  if (found == children_.end()) return std::nullopt;
  const Slot slot = found->second;
  if (nodes_[slot].users++ > 0) {
    release(last);
  } else {
    remove_idle(slot);
    ++held_;
  }
  return slot;
}

Slot PrefixTree::append(Slot last, Token token, bool supersedes) {
  const Slot slot = fork_scratch(last, token);
  release(last);
  publish(slot, supersedes);
  return slot;
}

Slot PrefixTree::fork_scratch(Slot last, Token token) {
  share(last);
  const Slot slot = take_slot();
  nodes_[slot] = {.parent = last, .token = token, .users = 1};
  ++held_;
  return slot;
}

void PrefixTree::publish(Slot slot, bool supersedes) {
  if (!keeps_prefixes_) return;
  Node& node = nodes_[slot];
  node.kept = true;
  // A cached token is recomputed when its logits are needed; lookups still find the first copy.
  Slot& followed = children_.try_emplace(edge(node.parent, node.token), slot).first->second;
  if (supersedes) followed = slot;
}

void PrefixTree::withdraw(Slot last) {
  for (Slot slot = last; slot != root; slot = nodes_[slot].parent) forget(slot);
}

void PrefixTree::share(Slot last) {
  if (last != root) ++nodes_[last].users;
}

void PrefixTree::release(Slot last) {
  for (Slot slot = last; slot != root && --nodes_[slot].users == 0; slot = nodes_[slot].parent) {
    --held_;
    if (nodes_[slot].kept) {
      push_idle(slot);
    } else {
      empty_.push_back(slot);
    }
  }
}

Slot PrefixTree::take_slot() {
  if (!empty_.empty()) {
    const Slot slot = empty_.back();
    empty_.pop_back();
    return slot;
  }
  const int used = static_cast<int>(nodes_.size());
  if (used < capacity_ && used - held_ < std::max(held_, ample_idle_slots)) {
    nodes_.emplace_back();
    return static_cast<Slot>(nodes_.size() - 1);
  }
  const Slot slot = oldest_idle_;
  if (slot == none) fail("all {} slots of the KV cache are in use", capacity_);
  remove_idle(slot);
  forget(slot);
  return slot;
}

void PrefixTree::forget(Slot slot) {
  const auto found = children_.find(edge(nodes_[slot].parent, nodes_[slot].token));
  if (found != children_.end() && found->second == slot) children_.erase(found);
}

void PrefixTree::push_idle(Slot slot) {
  nodes_[slot].older = newest_idle_;
  nodes_[slot].newer = none;
  (newest_idle_ == none ? oldest_idle_ : nodes_[newest_idle_].newer) = slot;
  newest_idle_ = slot;
}

void PrefixTree::remove_idle(Slot slot) {
  const Node& node = nodes_[slot];
  (node.older == none ? oldest_idle_ : nodes_[node.older].newer) = node.newer;
  (node.newer == none ? newest_idle_ : nodes_[node.newer].older) = node.older;
}

}  // namespace spillway
