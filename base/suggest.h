#pragma once

#include <span>
#include <string>
#include <string_view>

namespace spillway {

// The candidate fewest edits away from a misspelt name; empty if there are no candidates.
std::string nearest_name(std::string_view name, std::span<const std::string> candidates);

}  // namespace spillway
