#include "program/sequence_table.h"

namespace spillway {

void SequenceTable::record(const Step& step) {
  for (const Source& source : step.sources) extend(empty_sequence, source.tokens, source.slots, {});
  for (const Segment& segment : step.segments) {
    extend(segment.sequence, segment.tokens, segment.slots, segment.window_slots);
  }
}

void SequenceTable::extend(Slot sequence, std::span<const Token> tokens,
                           std::span<const Slot> slots, std::span<const Slot> window_slots) {
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    const Slot slot = slots[at];
    if (slot >= std::ssize(entries_)) entries_.resize(slot + 1);
    entries_[slot] = {sequence, window_slots.empty() ? slot : window_slots[at], tokens[at],
                      length(sequence) + 1};
    sequence = slot;
  }
}

void SequenceTable::read_back(Slot sequence, std::span<std::int32_t> into, auto read) const {
  for (auto at = std::ssize(into) - 1; at >= 0; --at) {
    const Entry& entry = entries_[sequence];
    into[at] = read(sequence, entry);
    sequence = entry.previous;
  }
}

void SequenceTable::slots(Slot sequence, std::span<Slot> into) const {
  read_back(sequence, into, [](Slot slot, const Entry&) { return slot; });
}

void SequenceTable::window_slots(Slot sequence, std::span<Slot> into) const {
  read_back(sequence, into, [](Slot, const Entry& entry) { return entry.window_slot; });
}

void SequenceTable::tokens(Slot sequence, std::span<Token> into) const {
  read_back(sequence, into, [](Slot, const Entry& entry) { return entry.token; });
}

}  // namespace spillway
