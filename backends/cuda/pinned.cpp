#include "backends/cuda/pinned.h"

#include <algorithm>
#include <utility>

#include "backends/host_device.h"
#include "base/size.h"

namespace spillway {
namespace {

constexpr Bytes slot_size = 2 * mib;

}  // namespace

// Ordinary pages, pinned afterwards: direct reads from disk work on those everywhere.
Buffer allocate_pinned(Bytes bytes) {
  const Buffer pages = allocate_pages(bytes);
  check(cudaHostRegister(pages.get(), bytes, cudaHostRegisterDefault),
        "pinning " + format_size(bytes) + " of host memory");
  return {pages.get(), [pages](std::byte* start) { cudaHostUnregister(start); }};
}

bool is_pinned(const void* address) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, address), "asking about host memory");
  return attributes.type == cudaMemoryTypeHost;
}

Staging::Staging() : memory_(allocate_pinned(std::ssize(slots_) * slot_size)) {
  for (std::size_t i = 0; i < slots_.size(); ++i) slots_[i].memory = memory_.get() + i * slot_size;
}

void Staging::upload(std::byte* to, const std::byte* from, Bytes bytes) {
  for (Bytes done = 0; done < bytes; done += slot_size) {
    const Bytes part = std::min(slot_size, bytes - done);
    Slot& slot = next_slot();
    std::copy_n(from + done, part, slot.memory);
    copy_to_gpu(to + done, slot.memory, part, nullptr);
    slot.copied = record_event(nullptr);
  }
}

void Staging::download(std::byte* to, const std::byte* from, Bytes bytes) {
  for (Bytes done = 0; done < bytes; done += slot_size) {
    const Bytes part = std::min(slot_size, bytes - done);
    Slot& slot = next_slot();
    copy_from_gpu(slot.memory, from + done, part);
    slot.copied = record_event(nullptr);
    slot.destination = {to + done, to + done + part};
  }
  for (std::size_t i = 0; i < slots_.size(); ++i) next_slot();
}

Staging::Slot& Staging::next_slot() {
  Slot& slot = slots_[turn_++ % slots_.size()];
  slot.vacate();
  return slot;
}

void Staging::Slot::vacate() {
  const std::span<std::byte> to = std::exchange(destination, {});
  if (copied) wait_for(copied);
  copied.reset();
  std::copy_n(memory, to.size(), to.data());
}

}  // namespace spillway
