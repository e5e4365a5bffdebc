#pragma once

#include <cstdint>
#include <optional>

#include "planner/search/partition.h"
#include "planner/search/sizing.h"

namespace spillway {

struct Solution {
  Partition partition;
  Layout layout;
  Trial trial;
};

// The fastest pipeline found or, if none fits, the one that misses least. With a `rule` it keeps
// to that, and departs from it only to fit. `effort` bounds the work, in parcels looked at, so that
// the same problem always has the same answer.
Solution search_pipeline(const Problem& problem, std::optional<PartitionRule> rule,
                         std::int64_t effort);

// 1, 2, 3, 4, 6, 8, 12 and so on, ending with `maximum`.
std::vector<int> widths_up_to(int maximum);

}  // namespace spillway
