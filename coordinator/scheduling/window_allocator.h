#pragma once

#include <limits>
#include <span>
#include <vector>

#include "program/step.h"

namespace spillway {

// Allocates the KV cache slots of sliding-window layers (KvGroup::windowed). A PrefixTree token
// keeps its slot until the slot is reused, which never happens while a running sequence pins it.
// Slots are reused in ring order, so recent prefixes stay cached.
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
  // Appends a token's window slot to a segment's list.
  void list(Slot token, std::vector<Slot>& window_slots) const;

  // `sequence` is the tree's slots, by position. Pins those that its next token will attend to.
  void pin(std::span<const Slot> sequence, Pins& pins);
  void unpin(Pins& pins);

  // The longest prefix of `sequence` that can be continued, given that `known` tokens can.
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
  std::vector<Entry> entries_;  // by slot, up to the highest used
  std::vector<Slot> slot_of_;   // by token; stale unless that entry names the token
};

}  // namespace spillway
