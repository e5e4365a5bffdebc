#pragma once

#include <span>
#include <vector>

#include "program/step.h"

namespace spillway {

// A rank's copy of the coordinator's PrefixTree, rebuilt from the steps, in place of block tables.
// Each slot links to the one before, so a step carries only new tokens and forks are free.
class SequenceTable {
 public:
  struct Entry {
    Slot previous = empty_sequence;
    Slot window_slot = 0;
    Token token = 0;
    int length = 0;  // of the sequence that ends here
  };

  // Memory for `slots` is reserved, and touched only as they are used.
  explicit SequenceTable(int slots) { entries_.reserve(slots); }

  // Steps must come in the order of their ids.
  void record(const Step& step);

  int length(Slot sequence) const {
    return sequence == empty_sequence ? 0 : entries_[sequence].length;
  }

  // Each fills `into` from the sequence's last `into.size()` tokens, in order.
  void slots(Slot sequence, std::span<Slot> into) const;
  void window_slots(Slot sequence, std::span<Slot> into) const;
  void tokens(Slot sequence, std::span<Token> into) const;

 private:
  void extend(Slot sequence, std::span<const Token> tokens, std::span<const Slot> slots,
              std::span<const Slot> window_slots);
  void read_back(Slot sequence, std::span<std::int32_t> into, auto read) const;

  std::vector<Entry> entries_;  // by slot, up to the highest used
};

constexpr Bytes sequence_table_bytes_per_slot = sizeof(SequenceTable::Entry);

}  // namespace spillway
