// The global functions.

#include <array>
#include <ctime>

#include "base/error.h"
#include "tokenizer/jinja/library.h"

namespace spillway::jinja {
namespace {

Value range(const Arguments& arguments) {
  constexpr std::size_t longest = 100000;  // as in Jinja's sandbox
  const bool has_start = arguments.positional.size() > 1;
  const Value stop = arguments.get(has_start ? 1 : 0, "stop").integer();
  const Integer by = arguments.get(2, "step", Integer{1}).integer();
  if (by == 0) refuse("a range steps by zero");
  List list;
  for (Value at = has_start ? arguments.positional[0].integer() : 0; by > 0 ? at < stop : at > stop;
       at = apply_operator("+", at, by)) {
    if (list.size() == longest) refuse("a range is longer than {}", longest);
    list.push_back(at);
  }
  return list;
}

Value format_now(const std::string& format) {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  localtime_r(&now, &parts);
  std::array<char, 256> text{};
  spend(text.size(), step_work);
  return std::string(text.data(), std::strftime(text.data(), text.size(), format.c_str(), &parts));
}

}  // namespace

bool is_function(std::string_view name) {
  return name == "raise_exception" || name == "strftime_now" || name == "range" ||
         name == "namespace" || name == "dict";
}

Value call_function(std::string_view name, const Arguments& arguments) {
  if (name == "raise_exception") refuse("{}", to_text(arguments.get(0, "message")));
  if (name == "strftime_now") return format_now(arguments.get(0, "format").text());
  if (name == "range") return range(arguments);
  Dict dict;
  const Value first = arguments.get(0, "");
  for (const Value& pair :
       first.as<Dict>() ? call_method("items", first, {}).items() : first.items()) {
    if (pair.length() != 2) refuse("`{}` takes a dict, pairs or named arguments", name);
    put(dict, pair.at(Integer{0}), pair.at(Integer{1}));
  }
  for (const auto& [key, value] : arguments.named) put(dict, key, value);
  if (name == "dict") return dict;
  Namespace names;
  for (const auto& [key, value] : dict) names[key.text()] = value;
  return Value(std::move(names));
}

}  // namespace spillway::jinja
