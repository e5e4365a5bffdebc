#pragma once

#include <cstdlib>
#include <string_view>
#include <vector>

#include "model/checkpoint/entry.h"

namespace spillway {

// The parsers' promise: every element of a tensor that they accept lies within the file.
inline void check_extents(std::string_view file, const std::vector<Entry>& entries) {
  for (const Entry& entry : entries) {
    if (!entry.type) continue;
    long double last = 0;
    bool empty = false;
    for (std::size_t axis = 0; axis < entry.shape.size(); ++axis) {
      if (entry.shape[axis] < 0 || entry.strides.at(axis) < 0) std::abort();
      empty |= entry.shape[axis] == 0;
      last += static_cast<long double>(entry.shape[axis] - 1) * entry.strides[axis];
    }
    const long double end = entry.offset + (empty ? 0 : (last + 1) * size_of(*entry.type));
    if (entry.offset < 0 || end > file.size()) std::abort();
  }
}

}  // namespace spillway
