#include "coordinator/scheduling/window_allocator.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace spillway {

void WindowAllocator::assign(Slot token, Pins& pins) {
  if (window_ == 0) return;
  if (available() == 0) fail("all {} slots of the sliding window are pinned", capacity_);
  while (next_ < std::ssize(entries_) && entries_[next_].pins > 0) next_ = (next_ + 1) % capacity_;
  const Slot slot = std::exchange(next_, (next_ + 1) % capacity_);
  if (slot == std::ssize(entries_)) entries_.emplace_back();
  if (token >= std::ssize(slot_of_)) slot_of_.resize(token + 1);
  entries_[slot].token = token;
  slot_of_[token] = slot;
  pin(slot, pins);
}

void WindowAllocator::list(Slot token, std::vector<Slot>& window_slots) const {
  if (window_ > 0) window_slots.push_back(slot_of_[token]);
}

void WindowAllocator::pin(Slot slot, Pins& pins) {
  if (entries_[slot].pins++ == 0) ++pinned_;
  pins.push_back(slot);
}

void WindowAllocator::pin(std::span<const Slot> sequence, Pins& pins) {
  if (window_ == 0) return;
  for (const Slot token : sequence.last(std::min<std::size_t>(sequence.size(), window_ - 1))) {
    pin(slot_of_[token], pins);
  }
}

void WindowAllocator::unpin(Pins& pins) {
  for (const Slot slot : pins) {
    if (--entries_[slot].pins == 0) --pinned_;
  }
  pins.clear();
}

std::size_t WindowAllocator::resumable_length(std::span<const Slot> sequence,
                                              std::size_t known) const {
  if (window_ == 0) return sequence.size();
  std::size_t length = sequence.size();
  for (std::size_t at = length; at > known && std::cmp_less(length - at, window_ - 1); --at) {
    const Slot token = sequence[at - 1];
    if (entries_[slot_of_[token]].token != token) length = at - 1;
  }
  return length;
}

}  // namespace spillway
