#include "backends/host_device.h"

#include <sys/mman.h>

#include <algorithm>

#include "base/error.h"
#include "base/size.h"

namespace spillway {

Buffer allocate_pages(Bytes bytes) {
  if (bytes == 0) return nullptr;
  void* pages = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) fail("cannot allocate {}", format_size(bytes));
  // Every step streams all the weights, which with small pages costs a TLB miss every 4 KiB.
  ::madvise(pages, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(pages), [bytes](std::byte* start) { ::munmap(start, bytes); }};
}

void HostDevice::upload(Queue /*queue*/, std::byte* to, const void* from, Bytes bytes) {
  std::copy_n(static_cast<const std::byte*>(from), bytes, to);
}

void HostDevice::download(void* to, const std::byte* from, Bytes bytes) {
  std::copy_n(from, bytes, static_cast<std::byte*>(to));
}

}  // namespace spillway
