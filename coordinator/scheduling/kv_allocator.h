#pragma once

#include <algorithm>

#include "coordinator/scheduling/prefix_tree.h"
#include "coordinator/scheduling/window_allocator.h"

namespace spillway {

// The KV cache of one pipeline: an allocator for each KvGroup. A new token takes a slot of each.
struct KvAllocator {
  PrefixTree full;
  WindowAllocator windowed;

  int available() const { return std::min(full.available(), windowed.available()); }
};

}  // namespace spillway
