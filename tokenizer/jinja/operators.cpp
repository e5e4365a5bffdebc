#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "tokenizer/jinja/library.h"
#include "tokenizer/unicode.h"

namespace spillway::jinja {
namespace {

Value whole_arithmetic(std::string_view name, Integer left, Integer right) {
  Integer result = 0;
  bool overflow = false;
  if (name == "+") {
    overflow = __builtin_add_overflow(left, right, &result);
  } else if (name == "-") {
    overflow = __builtin_sub_overflow(left, right, &result);
  } else if (name == "*") {
    overflow = __builtin_mul_overflow(left, right, &result);
  } else if (left == INT64_MIN) {
    overflow = true;
  } else {
    // Python rounds the quotient down, not towards zero.
    const bool round_down = left % right != 0 && (left < 0) != (right < 0);
    result = name == "%" ? left % right + (round_down ? right : 0) : left / right - round_down;
  }
  if (overflow) refuse("an integer grows past 64 bits");
  return result;
}

Value power(const Value& base, const Value& exponent) {
  if (!base.is_whole() || !exponent.is_whole() || exponent.integer() < 0) {
    const double result = std::pow(base.number(), exponent.number());
    if (!std::isfinite(result)) refuse("a power is out of range");
    return result;
  }
  spend(step_work, exponent.integer());
  Value result = Integer{1};
  for (Integer n = 0; n < exponent.integer(); ++n) {
    result = whole_arithmetic("*", result.integer(), base.integer());
  }
  return result;
}

Value arithmetic(std::string_view name, const Value& left, const Value& right) {
  const double a = left.number();
  const double b = right.number();
  if (b == 0 && (name == "/" || name == "//" || name == "%")) refuse("it divides by zero");
  if (name == "/") return a / b;
  if (name == "**") return power(left, right);
  if (left.is_whole() && right.is_whole()) {
    return whole_arithmetic(name, left.integer(), right.integer());
  }
  if (name == "+") return a + b;
  if (name == "-") return a - b;
  if (name == "*") return a * b;
  return name == "//" ? std::floor(a / b) : a - b * std::floor(a / b);
}

template <typename Sequence>
Value joined(const Sequence& left, const Sequence& right) {
  require_memory(sizeof left[0], left.size() + right.size());
  Sequence both;
  both.reserve(left.size() + right.size());
  both.insert(both.end(), left.begin(), left.end());
  both.insert(both.end(), right.begin(), right.end());
  return both;
}

template <typename Sequence>
Value repeated(const Sequence& unit, Integer count) {
  Sequence result;
  if (unit.empty() || count <= 0) return result;
  spend(unit.size() * sizeof unit[0] + 1, count);
  require_memory(unit.size() * sizeof unit[0], count);
  result.reserve(unit.size() * count);
  while (count-- > 0) result.insert(result.end(), unit.begin(), unit.end());
  return result;
}

bool contains(const Value& whole, const Value& part) {
  if (whole.as<std::string>()) return call_method("find", whole, {{part}}).integer() >= 0;
  const List items = whole.items();
  return std::ranges::find(items, part) != items.end();
}

void for_each_in_slice(Integer size, const Value& start, const Value& stop, const Value& stride,
                       const auto& visit) {
  const Integer by = stride.as<None>() ? 1 : std::clamp(stride.integer(), -size - 1, size + 1);
  if (by == 0) refuse("a slice steps by zero");
  const Integer first = by > 0 ? 0 : -1;
  const Integer last = first + size;
  const auto bound = [&](const Value& given, Integer absent) {
    if (given.as<None>()) return absent;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), first, last);
  };
  const Integer end = bound(stop, by > 0 ? last : first);
  for (Integer at = bound(start, by > 0 ? first : last); by > 0 ? at < end : at > end; at += by) {
    visit(at);
  }
}

}  // namespace

Value apply_operator(std::string_view name, const Value& left, const Value& right) {
  if (name == "==") return left == right;
  if (name == "!=") return left != right;
  if (name == "<") return left < right;
  if (name == "<=") return left <= right;
  if (name == ">") return left > right;
  if (name == ">=") return left >= right;
  if (name == "in") return contains(right, left);
  if (name == "not in") return !contains(right, left);
  if (name == "~") return joined(to_text(left), to_text(right));
  if (left.is_number() && right.is_number()) return arithmetic(name, left, right);

  const auto* text = left.as<std::string>();
  const auto* list = left.as<List>();
  if (name == "+" && text && right.as<std::string>()) return *text + *right.as<std::string>();
  if (name == "+" && list && right.as<List>()) return joined(*list, *right.as<List>());
  if (name == "*" && text && right.is_whole()) return repeated(*text, right.integer());
  if (name == "*" && list && right.is_whole()) return repeated(*list, right.integer());
  if (name == "*" && left.is_whole()) return apply_operator(name, right, left);
  refuse("`{}` cannot take {} and {}", name, left.type_name(), right.type_name());
}

Value slice(const Value& value, const Value& start, const Value& stop, const Value& stride) {
  if (const auto* list = value.as<List>()) {
    List chosen;
    for_each_in_slice(value.length(), start, stop, stride,
                      [&](Integer at) { chosen.push_back((*list)[at]); });
    return chosen;
  }
  const std::string& text = value.text();
  std::string chosen;
  Integer index = 0;  // of the character at `offset`
  std::size_t offset = 0;
  for_each_in_slice(value.length(), start, stop, stride, [&](Integer at) {
    for (; index < at; ++index) tokenizing::next_char(text, offset);
    for (; index > at; --index) tokenizing::previous_char(text, offset);
    std::size_t end = offset;
    tokenizing::next_char(text, end);
    chosen.append(text, offset, end - offset);
  });
  return chosen;
}

void put(Dict& dict, Value key, Value value) {
  const auto found = std::ranges::find(dict, key, &Dict::value_type::first);
  if (found == dict.end()) {
    dict.emplace_back(std::move(key), std::move(value));
  } else {
    found->second = std::move(value);
  }
}

}  // namespace spillway::jinja
