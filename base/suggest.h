#pragma once

#include <span>
#include <string>
#include <string_view>

namespace spillway {

// The candidate that `name` is most likely a misspelling of; empty if none is close.
std::string nearest_name(std::string_view name, std::span<const std::string> candidates);

// "; did you mean 'NAME'?", to end an error message; empty if no candidate is close.
std::string did_you_mean(std::string_view name, std::span<const std::string> candidates);

}  // namespace spillway
