#include "coordinator/constraints/regex.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "tokenizer/unicode.h"

namespace spillway {
namespace {

using tokenizing::CodePoint;

constexpr int max_group_depth = 32;
constexpr std::size_t max_gbnf_bytes = 1 << 21;
constexpr std::int64_t max_copies = 8;
constexpr std::size_t max_copy_bytes = 512;
constexpr CodePoint last_code_point = 0x10FFFF;

// Inclusive ranges.
using Characters = std::vector<std::pair<CodePoint, CodePoint>>;

// Sorted, without overlaps, and without the surrogates, which UTF-8 cannot encode.
Characters complement(Characters set) {
  set.emplace_back(0xD800, 0xDFFF);
  std::ranges::sort(set);
  Characters rest;
  CodePoint next = 0;
  for (const auto& [first, last] : set) {
    if (first > next) rest.emplace_back(next, first - 1);
    next = std::max(next, last + 1);
  }
  if (next <= last_code_point) rest.emplace_back(next, last_code_point);
  return rest;
}

Characters without(const Characters& set, const Characters& removed) {
  Characters others = complement(set);
  others.insert(others.end(), removed.begin(), removed.end());
  return complement(std::move(others));
}

struct Term;
using Branch = std::vector<Term>;

// A set of characters or a group, repeated.
struct Term {
  Characters characters;
  std::vector<Branch> group;
  Count repeats{1, 1};
};

class Parser {
 public:
  // With `searches`, a branch that has one anchor is open at its other end.
  Parser(std::string_view regex, bool searches) : regex_(regex), searches_(searches) {}

  std::vector<Branch> parse() {
    tokenizing::require_utf8(regex_, "the regular expression");
    std::vector<Branch> all = branches(0);
    if (!at_end()) reject("has an unmatched `)`");
    return all;
  }

 private:
  [[noreturn]] void reject(std::string_view problem) const {
    refuse("the regular expression {}, at byte {}", problem, at_);
  }

  bool at_end() const { return at_ == regex_.size(); }
  bool sees(std::string_view text) const { return regex_.substr(at_).starts_with(text); }
  bool take(std::string_view text) {
    if (!sees(text)) return false;
    at_ += text.size();
    return true;
  }
  CodePoint next() {
    if (at_end()) reject("ends too soon");
    return tokenizing::next_char(regex_, at_);
  }

  std::optional<std::int64_t> number(int base = 10, std::size_t max_digits = 9) {
    const std::string_view digits = regex_.substr(at_, max_digits);
    std::uint32_t value = 0;
    const auto [end, error] =
        std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
    if (error != std::errc{}) return std::nullopt;
    at_ += end - digits.data();
    return value;
  }

  std::vector<Branch> branches(int depth) {
    if (depth > max_group_depth) reject("is nested too deeply");
    std::vector<Branch> all;
    do all.push_back(branch(depth));
    while (take("|"));
    return all;
  }

  Branch branch(int depth) {
    const auto ends = [&] { return at_end() || sees("|") || sees(")"); };
    const bool has_start = depth == 0 && take("^");
    bool has_end = false;
    Branch terms;
    while (!ends()) {
      has_end = depth == 0 && take("$");
      if (has_end && ends()) break;
      if (has_end || sees("^") || sees("$")) reject("may have `^` and `$` only at its ends");
      terms.push_back(atom(depth));
      terms.back().repeats = quantifier();
    }
    if (searches_ && has_start != has_end) {
      terms.insert(has_start ? terms.end() : terms.begin(),
                   {.characters = complement({}), .repeats = {}});
    }
    return terms;
  }

  Term atom(int depth) {
    if (take("(")) return group(depth);
    if (take("[")) return {character_class()};
    if (take(".")) return {complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}})};
    if (sees("*") || sees("+") || sees("?")) reject("has nothing to repeat");
    return {character()};
  }

  Term group(int depth) {
    if (sees("?=") || sees("?!") || sees("?<=") || sees("?<!")) {
      reject("has a lookahead or lookbehind, which is not supported");
    }
    if (take("?<") || take("?P<")) {
      while (!take(">")) next();
    } else if (!take("?:") && sees("?")) {
      reject("has flags, which are not supported");
    }
    Term term{.group = branches(depth + 1)};
    if (!take(")")) reject("lacks a `)`");
    return term;
  }

  Count quantifier() {
    Count count;
    if (take("+")) {
      count.min = 1;
    } else if (take("?")) {
      count.max = 1;
    } else if (const auto braced = braces()) {
      count = *braced;
    } else if (!take("*")) {
      return {1, 1};
    }
    take("?");  // a lazy one matches the same texts
    if (braces()) reject("has nothing to repeat");
    return count;
  }

  // A brace that begins no count is an ordinary character.
  std::optional<Count> braces() {
    const std::size_t start = at_;
    if (!take("{")) return std::nullopt;
    const auto min = number();
    const auto max = take(",") ? number() : min;
    if (!min && !max) {
      at_ = start;
      return std::nullopt;
    }
    const Count count{min.value_or(0), max.value_or(Count::unbounded)};
    if (!take("}") || count.min > count.max) reject("has an invalid count");
    return count;
  }

  Characters character_class() {
    const bool negated = take("^");
    if (sees("]")) reject("has an empty class; write `\\]` for the bracket");
    const auto is_single = [](const Characters& set) {
      return set.size() == 1 && set[0].first == set[0].second;
    };
    Characters set;
    while (!take("]")) {
      if (sees("[:")) reject("has a POSIX class, which is not supported");
      Characters item = character();
      if (is_single(item) && !sees("-]") && take("-")) {
        const Characters last = character();
        if (!is_single(last) || last[0].first < item[0].first) reject("has an invalid range");
        item[0].second = last[0].first;
      }
      set.insert(set.end(), item.begin(), item.end());
    }
    return negated ? complement(std::move(set)) : set;
  }

  Characters character() {
    if (!take("\\")) return only(next());
    Characters digit = {{'0', '9'}};
    Characters word = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    Characters space = {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},
                        {0x1680, 0x1680}, {0x2000, 0x200A}, {0x2028, 0x2029},
                        {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}};
    if (take("d")) return digit;
    if (take("D")) return complement(digit);
    if (take("w")) return word;
    if (take("W")) return complement(word);
    if (take("s")) return space;
    // Some dialects count a few more characters as spaces, and those match neither.
    if (take("S"))
      return without(complement(space), {{0x1C, 0x1F}, {0x85, 0x85}, {0xFEFF, 0xFEFF}});
    if (take("x")) return hexadecimal(2);
    if (take("u")) return hexadecimal(4);
    const CodePoint code = next();
    if (code >= 128 || std::isalnum(code) == 0) return only(code);
    const std::size_t control = std::string_view("tnvfr").find(static_cast<char>(code));
    if (control != std::string_view::npos) return only('\t' + static_cast<CodePoint>(control));
    reject(fmt::format("has `\\{}`, which is not supported", static_cast<char>(code)));
  }

  Characters hexadecimal(std::size_t digits) {
    const std::size_t start = at_;
    const auto code = static_cast<CodePoint>(number(16, digits).value_or(0));
    if (at_ != start + digits) reject("has an invalid `\\x` or `\\u`");
    return only(code);
  }

  static Characters only(CodePoint code) { return {{code, code}}; }

  std::string_view regex_;
  bool searches_;
  std::size_t at_ = 0;
};

Count length_of(const Branch& branch);

// Of one repetition.
Count length_of(const Term& term) {
  if (term.group.empty()) return {1, 1};
  Count length{Count::unbounded, 0};
  for (const Branch& branch : term.group) {
    const Count own = length_of(branch);
    length = {std::min(length.min, own.min), std::max(length.max, own.max)};
  }
  return length;
}

Count length_of(const Branch& branch) {
  Count total{0, 0};
  for (const Term& term : branch) {
    const Count one = length_of(term);
    total = {std::min(total.min + one.min * term.repeats.min, Count::unbounded),
             std::min(total.max + one.max * term.repeats.max, Count::unbounded)};
  }
  return total;
}

// Narrows a branch to a length. False if none of its texts has that length.
bool fit_length(Branch& branch, Count wanted) {
  const Count length = length_of(branch);
  if (wanted.holds(length.min) && wanted.holds(length.max)) return true;
  if (length.min > wanted.max || length.max < wanted.min) return false;
  const auto varies = [](const Term& term) {
    const Count one = length_of(term);
    return one.min != one.max || term.repeats.min != term.repeats.max;
  };
  const auto term = std::ranges::find_if(branch, varies);
  if (std::ranges::count_if(branch, varies) != 1 || !term->group.empty()) {
    refuse(
        "`minLength` and `maxLength` can narrow only a regular expression in which one character "
        "or "
        "class repeats; write the counts in the expression");
  }
  const std::int64_t others = length.min - term->repeats.min;
  term->repeats.min = std::max(term->repeats.min, wanted.min - others);
  if (wanted.max < Count::unbounded) {
    term->repeats.max = std::min(term->repeats.max, wanted.max - others);
  }
  return true;
}

std::string class_gbnf(const Characters& set) {
  std::string text = "[";
  for (const auto& [first, last] : set) {
    text += gbnf_character(first);
    if (last > first) text += "-" + gbnf_character(last);
  }
  return text + "]";
}

std::string characters_gbnf(const Term& term, bool in_json) {
  const Characters set = without(term.characters, {});
  if (set.empty()) refuse("the regular expression has a class that matches nothing");
  const Characters plain = in_json ? without(set, {{0, 0x1F}, {'"', '"'}, {'\\', '\\'}}) : set;
  std::string text = plain.empty() ? "" : class_gbnf(plain);
  // xgrammar counts a plain class much faster, so long counted runs of a wide one have no escapes.
  const bool is_counted = term.repeats.min > max_copies ||
                          (term.repeats.max > max_copies && term.repeats.max < Count::unbounded);
  if (is_counted && !plain.empty() && plain.back().second == last_code_point) return text;
  for (const auto& [first, last] : without(set, plain)) {
    for (CodePoint code = first; code <= last; ++code) {
      const std::string quoted = json_text(std::string(1, static_cast<char>(code)));
      if (!plain.empty() && quoted.starts_with("\"\\u")) continue;  // a rare control character
      text += (text.empty() ? "" : " | ") + gbnf_literal(quoted.substr(1, quoted.size() - 2));
    }
  }
  return text;
}

// xgrammar would share one rule among the copies of an alternation. It then cannot tell what
// follows the rule, and tries most of the vocabulary at every step, so a few short copies are
// written out.
std::string repeat_gbnf(const std::string& one, Count count) {
  if (one.find('|') == std::string::npos) return gbnf_repeat(one, count);
  const std::string copy = "(" + one + ")";
  const bool is_bounded = count.max < Count::unbounded;
  const std::int64_t copies = is_bounded ? count.max : count.min;
  if (copies == 0 || copies > max_copies || one.size() > max_copy_bytes) {
    return gbnf_repeat(copy, count);
  }
  std::string text;
  for (std::int64_t at = 0; at < copies; ++at) text += (at < count.min ? " " : " (") + copy;
  for (std::int64_t at = count.min; at < copies; ++at) text += ")?";
  return is_bounded ? text : text + " " + copy + "*";
}

std::string branches_gbnf(const std::vector<Branch>& branches, bool in_json) {
  std::string text;
  for (const Branch& branch : branches) {
    if (!text.empty()) text += " |";
    if (branch.empty()) text += R"( "")";
    for (const Term& term : branch) {
      const std::string one =
          term.group.empty() ? characters_gbnf(term, in_json) : branches_gbnf(term.group, in_json);
      text += " " + repeat_gbnf(one, term.repeats);
      if (text.size() > max_gbnf_bytes) refuse("the regular expression is too large");
    }
  }
  return text;
}

}  // namespace

std::string regex_gbnf(std::string_view regex) {
  return "(" + branches_gbnf(Parser(regex, false).parse(), false) + ")";
}

std::string json_pattern_gbnf(std::string_view pattern, Count length) {
  std::vector<Branch> fitting;
  for (Branch& branch : Parser(pattern, true).parse()) {
    if (fit_length(branch, length)) fitting.push_back(std::move(branch));
  }
  return fitting.empty() ? "" : "(" + branches_gbnf(fitting, true) + ")";
}

}  // namespace spillway
