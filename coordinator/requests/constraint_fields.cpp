#include "coordinator/requests/constraint_fields.h"

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/size.h"
#include "coordinator/requests/field_value.h"

namespace spillway {
namespace {

using Kind = Constraint::Kind;
using Reader = void (*)(const FieldValue&, Request&);

constexpr Bytes max_constraint_size = 256 * kib;

const Json plain_text = {{"type", "text"}};

void constrain(const FieldValue& field, Kind kind, std::string text, Request& request) {
  std::vector<std::string_view> given;
  for (const char* name : {"guided_choice", "guided_regex", "guided_json", "guided_grammar",
                           "response_format", "structured_outputs", "json_schema", "grammar"}) {
    const Json& value = field.sibling(name);
    const bool is_off = value == plain_text && std::string_view(name) == "response_format";
    if (!value.is_null() && !is_off) given.emplace_back(name);
  }
  if (given.size() > 1) refuse("give `{}` or `{}`, not both", given[0], given[1]);
  if (std::ssize(text) > max_constraint_size) {
    field.must_be("at most " + format_size(max_constraint_size));
  }
  request.constraint = std::make_shared<const Constraint>(Constraint{kind, std::move(text)});
}

void read_any_object(const FieldValue& field, Request& request) {
  if (!field.flag()) field.must_be("true");
  constrain(field, Kind::json_schema, R"({"type":"object"})", request);
}

// Reads `parent.key` as a field of its own.
void read_member(const FieldValue& parent, std::string_view key, Reader read, Request& request) {
  read({fmt::format("{}.{}", parent.name, key), field(parent.value, key), parent.request}, request);
}

void allow_keys(const FieldValue& field, std::initializer_list<std::string_view> keys) {
  if (!field.value.is_object()) field.must_be("an object");
  for (const auto& [key, value] : field.value.get_ref<const Json::object_t&>()) {
    if (value.is_null() || std::ranges::count(keys, key) > 0) continue;
    refuse("`{}.{}` is not supported", field.name, key);
  }
}

// Every schema is enforced, whatever `strict` says.
void read_named_schema(const FieldValue& field, Request& request) {
  allow_keys(field, {"name", "description", "strict", "schema"});
  read_member(field, "schema", read_json_schema, request);
}

}  // namespace

void read_choice(const FieldValue& field, Request& request) {
  const Json& list = field.value;
  if (!list.is_array() || list.empty() ||
      !std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_string))) {
    field.must_be("a list of one or more strings");
  }
  constrain(field, Kind::choice, json_text(list), request);
}

void read_regex(const FieldValue& field, Request& request) {
  constrain(field, Kind::regex, field.text(), request);
}

void read_json_schema(const FieldValue& field, Request& request) {
  const Json schema = field.value.is_string()
                          ? parse_json(field.text(), fmt::format("`{}`", field.name))
                          : field.value;
  if (!schema.is_object() && !schema.is_boolean()) field.must_be("a JSON schema");
  constrain(field, Kind::json_schema, json_text(schema), request);
}

void read_grammar(const FieldValue& field, Request& request) {
  constrain(field, Kind::grammar, field.text(), request);
}

void read_response_format(const FieldValue& field, Request& request) {
  const Json& type = spillway::field(field.value, "type");
  if (type == "json_schema") {
    allow_keys(field, {"type", "json_schema"});
    read_member(field, "json_schema", read_named_schema, request);
  } else if (type == "json_object") {
    allow_keys(field, {"type"});
    read_any_object({field.name, true, field.request}, request);
  } else if (type == "text") {
    allow_keys(field, {"type"});
  } else {
    field.must_be("an object whose `type` is text, json_object or json_schema");
  }
}

void read_structured_outputs(const FieldValue& field, Request& request) {
  constexpr std::pair<std::string_view, Reader> kinds[] = {{"choice", read_choice},
                                                           {"regex", read_regex},
                                                           {"json", read_json_schema},
                                                           {"json_object", read_any_object},
                                                           {"grammar", read_grammar}};
  allow_keys(field, {"choice", "regex", "json", "json_object", "grammar"});
  int given = 0;
  for (const auto& [key, read] : kinds) {
    if (spillway::field(field.value, key).is_null()) continue;
    read_member(field, key, read, request);
    ++given;
  }
  if (given == 1) return;
  field.must_be("an object with one of `choice`, `regex`, `json`, `json_object` and `grammar`");
}

// llama.cpp has a field of the same name, which holds a grammar's text.
void read_tgi_grammar(const FieldValue& field, Request& request) {
  if (field.value.is_string()) return read_grammar(field, request);
  allow_keys(field, {"type", "value"});
  const Json& type = spillway::field(field.value, "type");
  const Reader read = type == "json"          ? read_json_schema
                      : type == "json_schema" ? read_named_schema
                      : type == "regex"       ? read_regex
                                              : nullptr;
  if (!read) field.must_be("an object whose `type` is json, json_schema or regex");
  read_member(field, "value", read, request);
}

}  // namespace spillway
