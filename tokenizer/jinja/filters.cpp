// The filters, which follow `|`.

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "tokenizer/jinja/library.h"

namespace spillway::jinja {
namespace {

Arguments without_first(Arguments arguments, std::size_t count = 1) {
  List& list = arguments.positional;
  list.erase(list.begin(), list.begin() + std::min(count, list.size()));
  return arguments;
}

// `path` is a name such as "function.name", or none for the item itself.
Value attribute_of(Value item, const Value& path) {
  if (path.as<None>()) return item;
  if (path.is_whole()) return item.at(path);
  for (const Value& name : call_method("split", path, {{"."}}).items()) item = item.at(name);
  return item;
}

// The filters that map and select take any false value, such as none, for an empty list.
List items_or_nothing(const Value& value) { return value.truth() ? value.items() : List(); }

Value join(const Value& value, const Arguments& arguments) {
  const std::string separator = to_text(arguments.get(0, "d"));
  const Value path = arguments.get(1, "attribute", None());
  const List items = value.items();
  spend(separator.size(), items.size());
  std::string text;
  for (const Value& item : items) {
    if (&item != &items.front()) text += separator;
    text += to_text(attribute_of(item, path));
    require_memory(text.size());
  }
  return text;
}

Value map(const Value& value, const Arguments& arguments) {
  const Arguments rest = without_first(arguments);
  List list = items_or_nothing(value);
  for (Value& item : list) {
    const Nested nested = step();
    if (arguments.positional.empty()) {
      item = attribute_of(item, arguments.get(0, "attribute"));
      if (!item.is_defined()) item = arguments.get(1, "default");
    } else {
      item = apply_filter(arguments.positional[0].text(), item, rest);
    }
  }
  return list;
}

// select, reject, selectattr and rejectattr.
Value select(std::string_view name, const Value& value, const Arguments& arguments) {
  const bool by_attribute = name.ends_with("attr");
  const Value path = by_attribute ? arguments.get(0, "attribute") : None();
  const Value test = arguments.get(by_attribute ? 1 : 0, "test");
  const Arguments rest = without_first(arguments, by_attribute ? 2 : 1);
  List list = items_or_nothing(value);
  std::erase_if(list, [&](const Value& item) {
    const Value subject = attribute_of(item, path);
    const bool passes =
        test.is_defined() ? apply_test(test.text(), subject, rest) : subject.truth();
    return passes == name.starts_with("reject");
  });
  return list;
}

// What `sort`, `dictsort` and `unique` compare.
Value sort_key(const Value& item, const Value& path, bool by_case) {
  const Value key = attribute_of(item, path);
  return key.as<std::string>() && !by_case ? call_method("lower", key, {}) : key;
}

Value sorted(List list, const Value& path, bool by_case, bool reverse) {
  std::ranges::stable_sort(list, [&](const Value& left, const Value& right) {
    spend(step_work);
    const auto order = sort_key(left, path, by_case) <=> sort_key(right, path, by_case);
    return reverse ? std::is_gt(order) : std::is_lt(order);
  });
  return list;
}

Value unique(const Value& value, const Arguments& arguments) {
  const bool by_case = arguments.get(0, "case_sensitive").truth();
  List seen;
  List kept;
  for (const Value& item : value.items()) {
    Value key = sort_key(item, arguments.get(1, "attribute", None()), by_case);
    if (std::ranges::find(seen, key) != seen.end()) continue;
    seen.push_back(std::move(key));
    kept.push_back(item);
  }
  return kept;
}

Value indent(const Value& value, const Arguments& arguments) {
  const Value width = arguments.get(0, "width", Integer{4});
  const Value margin = width.is_whole() ? apply_operator("*", " ", width) : width;
  const List lines = call_method("split", value, {{"\n"}}).items();
  std::string text;
  for (const Value& line : lines) {
    const bool first = &line == &lines.front();
    if (!first) text += '\n';
    const bool indented = first ? arguments.get(1, "first").truth()
                                : line.truth() || arguments.get(2, "blank").truth();
    if (indented) text += margin.text();
    text += line.text();
    require_memory(text.size());
  }
  return text;
}

Value extreme(const Value& value, const Arguments& arguments, bool largest) {
  const List list = sorted(value.items(), arguments.get(1, "attribute", None()),
                           arguments.get(0, "case_sensitive").truth(), largest)
                        .items();
  return list.empty() ? Value() : list.front();
}

Value sum(const Value& value, const Arguments& arguments) {
  Value total = arguments.get(1, "start", Integer{0});
  for (const Value& item : value.items()) {
    total = apply_operator("+", total, attribute_of(item, arguments.get(0, "attribute", None())));
  }
  return total;
}

Value round(const Value& value, const Arguments& arguments) {
  constexpr Integer max_digits = 100;
  arguments.at_most(1, "round");
  const Integer digits = arguments.get(0, "precision", Integer{0}).integer();
  if (digits < 0 || digits > max_digits) refuse("`round` takes 0 to {} digits", max_digits);
  if (value.is_whole()) return value.integer();
  const std::string text = fmt::format("{:.{}f}", value.number(), digits);
  double number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

Value escape_html(const Value& value) {
  Value text = to_text(value);
  for (const auto& [letter, entity] :
       {std::pair("&", "&amp;"), {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}}) {
    text = call_method("replace", text, {{letter, entity}});
  }
  return text;
}

Value to_number(const Value& value, bool whole, const Value& otherwise) {
  if (whole && value.is_whole()) return value.integer();
  double number = value.is_number() ? value.number() : 0;
  if (value.as<std::string>()) {
    const std::string text(strip_spaces(value.text(), true, true));
    const char* end = text.data() + text.size();
    const auto read = std::from_chars(text.data(), end, number);
    if (read.ec != std::errc() || read.ptr != end) return otherwise;
  } else if (!value.is_number()) {
    return otherwise;
  }
  if (!whole) return number;
  return std::abs(number) < 0x1p63 ? Value(static_cast<Integer>(number)) : otherwise;
}

}  // namespace

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  if (name == "tojson") return to_json(value, arguments);
  if (name == "join") return join(value, arguments);
  if (name == "map") return map(value, arguments);
  if (name == "unique") return unique(value, arguments);
  if (name == "min" || name == "max") return extreme(value, arguments, name == "max");
  if (name == "sum") return sum(value, arguments);
  if (name == "round") return round(value, arguments);
  if (name == "dictsort") {
    const Integer by = arguments.get(1, "by") == Value("value");
    return sorted(call_method("items", value, {}).items(), by,
                  arguments.get(0, "case_sensitive").truth(), arguments.get(2, "reverse").truth());
  }
  if (name == "indent") return indent(value, arguments);
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr") {
    return select(name, value, arguments);
  }
  if (name == "sort") {
    return sorted(value.items(), arguments.get(2, "attribute", None()),
                  arguments.get(1, "case_sensitive").truth(), arguments.get(0, "reverse").truth());
  }
  if (name == "default" || name == "d") {
    const bool usable = arguments.get(1, "boolean").truth() ? value.truth() : value.is_defined();
    return usable ? value : arguments.get(0, "default_value", "");
  }
  if (name == "trim") return call_method("strip", to_text(value), arguments);
  if (name == "upper" || name == "lower" || name == "capitalize" || name == "replace") {
    return call_method(name, to_text(value), arguments);
  }
  if (name == "int" || name == "float") {
    arguments.at_most(1, name);
    const Value zero = name == "int" ? Value(Integer{0}) : Value(0.0);
    return to_number(value, name == "int", arguments.get(0, "default", zero));
  }

  const auto is = [&](std::string_view plain) {
    if (name == plain) arguments.at_most(0, name);
    return name == plain;
  };
  if (is("length") || is("count")) return value.length();
  if (is("string") || is("safe")) return to_text(value);
  if (is("title")) return title_words(to_text(value));
  if (is("list")) return value.items();
  if (is("first") || is("last")) {
    const Value sequence = value.as<std::string>() ? value : value.items();
    return sequence.at(Integer{name == "first" ? 0 : -1});
  }
  if (is("reverse")) {
    return slice(value.as<std::string>() ? value : value.items(), None(), None(), Integer{-1});
  }
  if (is("items")) return value.is_defined() ? call_method(name, value, {}) : List();
  if (is("escape") || is("e")) return escape_html(value);
  if (is("abs")) return apply_operator(value.number() < 0 ? "-" : "+", Integer{0}, value);
  refuse("the filter `{}` is not supported", name);
}

}  // namespace spillway::jinja
