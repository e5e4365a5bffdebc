#pragma once

#include <string>
#include <string_view>

#include "coordinator/constraints/gbnf.h"

// Regular expressions, in the part of JavaScript's syntax that a grammar can express. Anything else
// is refused by name.
namespace spillway {

// A GBNF expression for the texts that match as a whole.
std::string regex_gbnf(std::string_view regex);

// The same for what stands between a JSON string's quotes, given its `pattern` and its length in
// characters. Empty if no string has both.
std::string json_pattern_gbnf(std::string_view pattern, Count length);

}  // namespace spillway
