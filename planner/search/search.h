#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "planner/search/partition.h"
#include "planner/search/sizing.h"

namespace spillway {

struct Solution {
  Partition partition;
  Layout layout;
  Evaluation evaluation;
};

// The fastest pipeline found or, if none fits, the one that lacks the fewest bytes. With a `rule`
// it departs from that rule only in order to fit. `effort` bounds the work, roughly in weight
// groups examined, so that the same problem always has the same answer.
Solution search_pipeline(const Problem& problem, std::optional<PartitionRule> rule,
                         std::int64_t effort);

// 1, 2, 3, 4, 6, 8, 12 and so on, ending with `max_width`.
std::vector<int> widths_up_to(int max_width);

}  // namespace spillway
