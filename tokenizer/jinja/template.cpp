#include "tokenizer/jinja/template.h"

#include <nlohmann/json.hpp>

#include "tokenizer/jinja/parser.h"

namespace spillway::jinja {
namespace {

Value from_json(const Json& json) {
  if (json.is_string()) return json.get<std::string>();
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned() && json.get<std::uint64_t>() > INT64_MAX) return json.get<double>();
  if (json.is_number_integer()) return json.get<Integer>();
  if (json.is_number()) return json.get<double>();
  if (json.is_array()) {
    List list;
    for (const Json& item : json) list.push_back(from_json(item));
    return list;
  }
  if (!json.is_object()) return None();
  Dict dict;
  for (const auto& [key, item] : json.items()) dict.emplace_back(key, from_json(item));
  return dict;
}

}  // namespace

struct Template::Code {
  Statement body;
};

Template::Template(std::string_view source) {
  reset_work();
  Lexemes lexemes(source);
  code_ = std::make_shared<const Code>(Code{parse_template(lexemes)});
}

std::string Template::render(const Json& variables) const {
  reset_work();
  const NamespaceCleanup cleanup;
  Scope scope;
  for (const auto& [name, value] : variables.items()) scope.set(name, from_json(value));
  limit_memory();
  return capture(code_->body, scope);
}

}  // namespace spillway::jinja
