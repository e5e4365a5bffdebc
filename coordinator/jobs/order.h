#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/types.h"

namespace spillway {

// The order in which to start a window of prompts, as places in `prompts`. Those with a common
// prefix go side by side, while it is still in the cache. Long ones go first, so that the job does
// not end on a few long rows with the ranks all but idle. Otherwise input order holds, so that the
// output file grows steadily.
std::vector<std::size_t> starting_order(std::span<const std::span<const Token>> prompts);

}  // namespace spillway
