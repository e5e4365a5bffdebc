#include "coordinator/constraints/subschemas.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/suggest.h"

namespace spillway {
namespace {

constexpr std::size_t max_work = 4'000'000;
constexpr int max_indirections = 32;

struct Shape {
  std::string_view description;
  bool (*fits)(const Json& value);
};

bool is_type_name(const Json& name) {
  const Json names = {"null", "boolean", "integer", "number", "string", "array", "object"};
  return std::find(names.begin(), names.end(), name) != names.end();
}

bool is_schema(const Json& value) { return value.is_object() || value.is_boolean(); }

bool is_list_of(const Json& value, auto fits) {
  return value.is_array() && std::all_of(value.begin(), value.end(), fits);
}

// clang-format off
constexpr Shape anything{"", [](const Json&) { return true; }};
constexpr Shape text{"a string", [](const Json& it) { return it.is_string(); }};
constexpr Shape flag{"true or false", [](const Json& it) { return it.is_boolean(); }};
constexpr Shape number{"a number", [](const Json& it) { return it.is_number(); }};
constexpr Shape positive{"above 0", [](const Json& it) { return it.is_number() && it > 0; }};
constexpr Shape list{"a list", [](const Json& it) { return it.is_array(); }};
constexpr Shape subschema{"a schema", is_schema};
constexpr Shape whole{"a whole number, 0 or more", [](const Json& it) {
  return it.is_number() && it.get<double>() >= 0 && std::fmod(it.get<double>(), 1) == 0; }};
constexpr Shape texts{"a list of strings", [](const Json& it) {
  return is_list_of(it, std::mem_fn(&Json::is_string)); }};
constexpr Shape schemas{"a list of one or more schemas", [](const Json& it) {
  return is_list_of(it, is_schema) && !it.empty(); }};
constexpr Shape one_or_more_schemas{"a schema", [](const Json& it) {
  return is_schema(it) || is_list_of(it, is_schema); }};
constexpr Shape named_schemas{"an object of schemas", [](const Json& it) {
  return it.is_object() && std::all_of(it.begin(), it.end(), is_schema); }};
constexpr Shape types{"null, boolean, integer, number, string, array, object, or a list of those",
  [](const Json& it) { return is_type_name(it) || is_list_of(it, is_type_name); }};

const std::map<std::string, Shape>& keywords() {
  static const std::map<std::string, Shape> all = {
      {"type", types}, {"enum", list}, {"const", anything},
      {"$ref", text}, {"allOf", schemas}, {"anyOf", schemas}, {"oneOf", schemas},
      {"minimum", number}, {"maximum", number}, {"exclusiveMinimum", number},
      {"exclusiveMaximum", number}, {"multipleOf", positive},
      {"minLength", whole}, {"maxLength", whole}, {"pattern", text}, {"format", text},
      {"items", one_or_more_schemas}, {"prefixItems", schemas}, {"additionalItems", subschema},
      {"minItems", whole}, {"maxItems", whole}, {"uniqueItems", flag},
      {"properties", named_schemas}, {"required", texts}, {"additionalProperties", subschema},
      {"propertyNames", subschema}, {"minProperties", whole}, {"maxProperties", whole},
      // These say nothing of what is valid.
      {"$defs", named_schemas}, {"definitions", named_schemas}, {"$schema", text}, {"$id", text},
      {"$comment", anything}, {"title", anything}, {"description", anything},
      {"default", anything}, {"example", anything}, {"examples", anything},
      {"deprecated", anything}, {"readOnly", anything}, {"writeOnly", anything},
      {"discriminator", anything}};
  return all;
}
// clang-format on

void check_keyword(const std::string& keyword, const Json& value) {
  if (keyword.starts_with("x-")) return;
  const auto found = keywords().find(keyword);
  if (found == keywords().end()) {
    std::vector<std::string> names;
    for (const auto& [name, shape] : keywords()) names.push_back(name);
    refuse("the schema's `{}` is not supported{}", keyword, did_you_mean(keyword, names));
  }
  if (!found->second.fits(value)) {
    refuse("the schema's `{}` must be {}", keyword, found->second.description);
  }
}

std::string percent_decoded(std::string_view encoded) {
  std::string decoded;
  while (!encoded.empty()) {
    unsigned char byte = 0;
    const bool is_escape =
        encoded.size() >= 3 && encoded[0] == '%' &&
        std::from_chars(encoded.data() + 1, encoded.data() + 3, byte, 16).ptr == encoded.data() + 3;
    decoded += is_escape ? static_cast<char>(byte) : encoded[0];
    encoded.remove_prefix(is_escape ? 3 : 1);
  }
  return decoded;
}

}  // namespace

std::vector<const Json*> Subschemas::values(std::string_view keyword) const {
  std::vector<const Json*> found;
  for (const Json* schema : all) {
    if (const auto value = schema->find(keyword); value != schema->end()) found.push_back(&*value);
  }
  return found;
}

bool Subschemas::has_false() const {
  return std::ranges::any_of(all, [](const Json* schema) { return *schema == false; });
}

Count Subschemas::count(std::string_view min_keyword, std::string_view max_keyword) const {
  const auto capped = [](const Json* value) {
    return static_cast<std::int64_t>(std::min<double>(value->get<double>(), Count::unbounded));
  };
  Count count;
  for (const Json* min : values(min_keyword)) count.min = std::max(count.min, capped(min));
  for (const Json* max : values(max_keyword)) count.max = std::min(count.max, capped(max));
  if (count.min == Count::unbounded) refuse("the schema's `{}` is too large", min_keyword);
  return count;
}

bool Subschemas::allows(std::string_view type) const {
  const auto names_it = [&](const Json& name) {
    return name.get_ref<const std::string&>() == type || (type == "integer" && name == "number");
  };
  // A string iterates as a list of itself.
  return std::ranges::all_of(values("type"), [&](const Json* names) {
    return std::any_of(names->begin(), names->end(), names_it);
  });
}

std::vector<std::string> Subschemas::required() const {
  std::vector<std::string> names;
  for (const Json* listed : values("required")) {
    for (const Json& name : *listed) names.push_back(name.get<std::string>());
  }
  return names;
}

void SchemaReader::spend(std::size_t work) {
  work_ += work;
  if (work_ <= max_work) return;
  refuse("the schema is too large: it has too many `properties`, or combinations of `anyOf`");
}

const Json& SchemaReader::target(const Json& reference) const {
  const auto& uri = reference.get_ref<const std::string&>();
  if (uri != "#" && !uri.starts_with("#/")) {
    refuse("the schema's `$ref` must point into the schema itself, as #/$defs/NAME, not {}", uri);
  }
  try {
    const Json& found = root_->at(Json::json_pointer(percent_decoded(uri.substr(1))));
    if (is_schema(found)) return found;
  } catch (const Json::exception&) {  // NOLINT(bugprone-empty-catch): refused below
  }
  refuse("the schema's `$ref` {} points to no schema", uri);
}

// Covers the subschemas that apply to the same value. A loop among those would never end.
void SchemaReader::check(const Json& schema, int depth) {
  if (schema.is_boolean() || checked_.contains(&schema)) return;
  if (depth > max_indirections) refuse("the schema's `$ref` leads back to itself, or too far");
  for (const auto& [keyword, value] : schema.get_ref<const Json::object_t&>()) {
    check_keyword(keyword, value);
    if (keyword == "$id" && &schema != root_) refuse("only the schema's root may have `$id`");
    if (keyword == "$ref") check(target(value), depth + 1);
    if (keyword != "allOf" && keyword != "anyOf" && keyword != "oneOf") continue;
    for (const Json& branch : value) check(branch, depth + 1);
  }
  if (schema.contains("prefixItems") && field(schema, "items").is_array()) {
    refuse("the schema's `items` cannot be a list beside `prefixItems`");
  }
  checked_.insert(&schema);
}

void SchemaReader::add(const Json& schema, Subschemas& to) {
  for (std::vector<const Json*> pending = {&schema}; !pending.empty();) {
    const Json* next = pending.back();
    pending.pop_back();
    spend(16 + to.all.size());
    if (*next == true || std::ranges::count(to.all, next) > 0) continue;
    check(*next, 0);
    to.all.push_back(next);
    const Json& parts = field(*next, "allOf");
    for (auto part = parts.rbegin(); part != parts.rend(); ++part) pending.push_back(&*part);
    if (next->contains("$ref")) pending.push_back(&target(next->at("$ref")));
  }
}

Subschemas SchemaReader::property(const Subschemas& object, const std::string& name) {
  Subschemas found;
  for (const Json* schema : object.all) {
    const Json& properties = field(*schema, "properties");
    spend(1 + properties.size());
    const Json& listed = field(properties, name);
    const Json& own = listed.is_null() ? field(*schema, "additionalProperties") : listed;
    if (!own.is_null()) add(own, found);
  }
  return found;
}

Subschemas SchemaReader::under(const Subschemas& parent, std::string_view keyword) {
  Subschemas found;
  for (const Json* schema : parent.values(keyword)) add(*schema, found);
  return found;
}

Subschemas SchemaReader::item(const Subschemas& array, std::size_t index) {
  Subschemas found;
  for (const Json* schema : array.all) {
    const Json& tuple = tuple_items(*schema);
    const Json& items = field(*schema, "items");
    const Json& rest = items.is_array() ? field(*schema, "additionalItems") : items;
    const Json& own = index < tuple.size() ? tuple[index] : rest;
    if (!own.is_null()) add(own, found);
  }
  return found;
}

const Json& tuple_items(const Json& schema) {
  return field(schema, field(schema, "items").is_array() ? "items" : "prefixItems");
}

}  // namespace spillway
