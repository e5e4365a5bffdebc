#include "coordinator/constraints/gbnf.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.h"
#include "tokenizer/unicode.h"

namespace spillway {
namespace {

constexpr std::int64_t max_elements = 100'000;
constexpr int max_nesting = 200;
// xgrammar writes out up to this many copies of a repeated expression, and counts the rest.
constexpr std::int64_t max_unrolled = 128;

bool is_name_character(char byte) {
  return std::isalnum(static_cast<unsigned char>(byte)) != 0 || byte == '_' || byte == '-';
}

// Removes a literal or a class, up to its `close`. Returns how many characters it has.
std::int64_t skip_quoted(std::string_view& rest, char close) {
  std::int64_t characters = 0;
  while (!rest.empty() && rest.front() != close) {
    const std::size_t size = rest.starts_with("\\u") ? 6 : rest.front() == '\\' ? 2 : 1;
    rest.remove_prefix(std::min(size, rest.size()));
    ++characters;
  }
  if (!rest.empty()) rest.remove_prefix(1);
  return characters;
}

// The largest number before the closing brace.
std::int64_t largest_count(std::string_view rest) {
  rest = rest.substr(0, rest.find('}'));
  std::int64_t largest = 0;
  for (const char* at = rest.data(); at < rest.data() + rest.size();) {
    std::int64_t count = 0;
    const auto [end, error] = std::from_chars(at, rest.data() + rest.size(), count);
    if (error == std::errc::result_out_of_range || count > Count::unbounded) {
      refuse("the grammar repeats something more than {} times", Count::unbounded);
    }
    largest = std::max(largest, count);
    at = std::max(end, at + 1);
  }
  return largest;
}

void refuse_extensions(std::string_view name, std::string_view rest) {
  for (const std::string_view macro :
       {"TagDispatch", "Token", "ExcludeToken", "TokenTagDispatch", "Regex", "Substring"}) {
    if (name == macro) refuse("`{}` is not supported in a grammar", name);
  }
  if (!rest.starts_with('[')) return;
  skip_quoted(rest, ']');
  if (tokenizing::trim_start(rest).starts_with("::=")) {
    refuse("the grammar's rule `{}` has options, which are not supported", name);
  }
}

}  // namespace

std::string gbnf_character(std::int32_t code) {
  if (code < 128 && std::isalnum(code) != 0) return {static_cast<char>(code)};
  return code > 0xFFFF ? fmt::format("\\U{:08x}", code) : fmt::format("\\u{:04x}", code);
}

std::string gbnf_literal(std::string_view text) {
  std::string literal = "\"";
  for (std::size_t at = 0; at < text.size();) {
    literal += gbnf_character(tokenizing::next_char(text, at));
  }
  return literal + '"';
}

std::string gbnf_repeat(std::string_view expression, Count count) {
  if (count.max == 0) return R"("")";
  if (count.min == 1 && count.max == 1) return std::string(expression);
  if (count.max < Count::unbounded) {
    return fmt::format("({}){{{},{}}}", expression, count.min, count.max);
  }
  if (count.min == 0) return fmt::format("({})*", expression);
  return fmt::format("({}){{{},}}", expression, count.min);
}

void check_gbnf(std::string_view gbnf, bool from_user) {
  tokenizing::require_utf8(gbnf, "the grammar");
  if (gbnf.find('\0') != std::string_view::npos) refuse("the grammar holds a NUL character");
  std::int64_t elements = 0;
  int nesting = 0;
  for (std::string_view rest = gbnf; !rest.empty();) {
    if (const std::size_t size = std::ranges::find_if_not(rest, is_name_character) - rest.begin()) {
      if (from_user) refuse_extensions(rest.substr(0, size), rest.substr(size));
      rest.remove_prefix(size);
      ++elements;
      continue;
    }
    const char next = rest.front();
    rest.remove_prefix(1);
    if (next == '#') rest.remove_prefix(std::min(rest.find_first_of("\r\n"), rest.size()));
    if (next == '"') elements += skip_quoted(rest, '"');
    if (next == '[') elements += skip_quoted(rest, ']');
    if (next == '{') elements += 4 * std::min(largest_count(rest), max_unrolled);
    if (next == ')') --nesting;
    if (next == '(' && ++nesting > max_nesting) refuse("the constraint is nested too deeply");
    if (next == '(' && from_user && rest.starts_with('=')) {
      refuse("a lookahead, `(=`, is not supported in a grammar");
    }
    if (elements > max_elements) {
      refuse("the constraint is too large: its grammar has over {} elements", max_elements);
    }
  }
}

}  // namespace spillway
