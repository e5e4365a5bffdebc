#pragma once

#include <algorithm>
#include <cstdint>

namespace spillway {

// How many of the waiting prompt tokens one step takes through a pipeline of resident weights.
// The later ranks idle while the first step passes, so there are several steps for each rank,
// but none so small that it waits for memory rather than arithmetic.
constexpr std::int64_t prompt_chunk(std::int64_t waiting, int ranks) {
  constexpr std::int64_t least = 192;
  return ranks == 1 ? waiting : std::max(least, waiting / 4 / ranks);
}

}  // namespace spillway
