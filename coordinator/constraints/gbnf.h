#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

// GBNF is llama.cpp's notation for grammars. Every kind of constraint is translated into it.
namespace spillway {

// How often something repeats, or how long it is.
struct Count {
  static constexpr std::int64_t unbounded = std::numeric_limits<int>::max();

  std::int64_t min = 0;
  std::int64_t max = unbounded;

  bool holds(std::int64_t count) const { return count >= min && count <= max; }
};

// Matches exactly this UTF-8 text.
std::string gbnf_literal(std::string_view text);
// One character, inside a literal or a class.
std::string gbnf_character(std::int32_t code);
std::string gbnf_repeat(std::string_view expression, Count count);

// Refuses a grammar that would expand to too many states. A user's must also be plain GBNF, without
// xgrammar's extensions, whose costs have no such bound.
void check_gbnf(std::string_view gbnf, bool from_user);

}  // namespace spillway
