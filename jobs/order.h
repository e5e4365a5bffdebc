#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/types.h"

namespace spillway {

// These start before all others, so that the output soon has rows to check.
constexpr std::size_t leading_rows = 16;

// The order in which to start a window of prompts, as indices into `prompts`. Those with a common
// prefix are adjacent, for prefix caching. Otherwise the first half keeps input order, so that the
// output file grows steadily. In the second half long ones go first, so that the job does not end
// on a few long rows with the ranks nearly idle.
std::vector<std::size_t> starting_order(std::span<const std::span<const Token>> prompts);

}  // namespace spillway
