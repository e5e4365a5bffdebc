// What Jinja calls tests, which follow `is`.

#include <map>

#include "base/error.h"
#include "tokenizer/jinja/library.h"

namespace spillway::jinja {

bool apply_test(std::string_view name, const Value& value, const Arguments& arguments) {
  if (name == "defined") return value.is_defined();
  if (name == "undefined") return !value.is_defined();
  if (name == "none") return value.as<None>();
  if (name == "boolean") return value.as<bool>();
  if (name == "true") return value.as<bool>() && value.truth();
  if (name == "false") return value.as<bool>() && !value.truth();
  if (name == "integer") return value.as<Integer>();
  if (name == "float") return value.as<double>();
  if (name == "number") return value.is_number();
  if (name == "string") return value.as<std::string>();
  if (name == "callable") return value.as<Macro>() || !value.is_defined();
  if (name == "lower" || name == "upper") {
    return call_method(name == "lower" ? "islower" : "isupper", to_text(value), {}).truth();
  }
  if (name == "mapping") return value.as<Dict>();
  if (name == "iterable" || name == "sequence") {
    return value.as<List>() || value.as<Dict>() || value.as<std::string>() || !value.is_defined();
  }
  if (name == "odd" || name == "even") {
    return apply_operator("%", value, Integer{2}) == Integer{name == "odd"};
  }
  const Value other = arguments.get(0, "other");
  if (name == "sameas") return value.type_name() == other.type_name() && value == other;
  if (name == "divisibleby") return !apply_operator("%", value, other).truth();

  static const std::map<std::string_view, std::string_view> comparisons = {
      {"equalto", "=="}, {"eq", "=="}, {"==", "=="},         {"ne", "!="},
      {"!=", "!="},      {"lt", "<"},  {"<", "<"},           {"le", "<="},
      {"<=", "<="},      {"gt", ">"},  {">", ">"},           {"ge", ">="},
      {">=", ">="},      {"in", "in"}, {"greaterthan", ">"}, {"lessthan", "<"},
  };
  const auto comparison = comparisons.find(name);
  if (comparison == comparisons.end()) refuse("the test `{}` is not supported", name);
  return apply_operator(comparison->second, value, other).truth();
}

}  // namespace spillway::jinja
