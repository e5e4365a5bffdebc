#pragma once

#include <limits>
#include <span>
#include <vector>

#include "program/step.h"

namespace spillway {

// The slots of KvGroup::windowed. A token of the PrefixTree has one from when it is computed until
// the slot is needed again, which is never while a running sequence has it pinned. Slots are reused
// in a ring, so recent prefixes can still be continued.
class WindowAllocator {
 public:
  using Pins = std::vector<Slot>;

  // With a window of 0 it does nothing, and windowed layers use the tree's own slots.
  WindowAllocator(int window, int capacity) : window_(window), capacity_(capacity) {}

  int window() const { return window_; }
  int capacity() const { return window_ > 0 ? capacity_ : std::numeric_limits<int>::max(); }
  int available() const { return capacity() - pinned_; }

  // Gives a new token of the tree an available slot, pinned.
  void assign(Slot token, Pins& pins);
  // Adds the slot of a token to a segment's list.
  void list(Slot token, std::vector<Slot>& window_slots) const;

  // `sequence` is the tree's slots, by position. Pins those that its next token will attend to.
  void pin(std::span<const Slot> sequence, Pins& pins);
  void unpin(Pins& pins);

  // The longest start of `sequence` that can be continued, given that `known` tokens can.
  std::size_t resumable_length(std::span<const Slot> sequence, std::size_t known) const;

 private:
  struct Entry {
    Slot token = 0;
    int pins = 0;
  };

  void pin(Slot slot, Pins& pins);

  int window_;
  int capacity_;
  int pinned_ = 0;
  Slot next_ = 0;
  std::vector<Entry> entries_;  // by slot, as far as any has been used
  std::vector<Slot> slot_of_;   // by token; stale unless that entry names the token
};

}  // namespace spillway
