#include "api/fields.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/suggest.h"

namespace spillway {
namespace {

constexpr std::size_t max_prompts = 2048;
constexpr std::size_t max_copied_bytes = 64 * mib;

// Counts the fields that have no small limit of their own.
std::size_t held_bytes(const Request& settings) {
  constexpr std::size_t map_node = 48;
  return sizeof(Request) + settings.source_lang.value_or("").size() +
         settings.target_lang.value_or("").size() + settings.chat_template_kwargs.size() +
         (settings.logit_bias ? map_node * settings.logit_bias->size() : 0);
}

}  // namespace

Fields::Fields(const Json& object, std::string_view what) : object_(object) {
  if (!object.is_object()) refuse("{} must be a JSON object", what);
}

const Json* Fields::take(std::string_view name) {
  taken_.push_back(name);
  const auto found = object_.find(name);
  return found == object_.end() || found->is_null() ? nullptr : &*found;
}

const Json& Fields::required(std::string_view name) {
  const Json* value = take(name);
  if (!value) refuse("`{}` is missing", name);
  return *value;
}

std::optional<std::string> Fields::text(std::string_view name) {
  if (!take(name)) return std::nullopt;
  return required_text(name);
}

std::string Fields::required_text(std::string_view name) {
  const Json& value = required(name);
  if (!value.is_string()) refuse("`{}` must be a string", name);
  return value.get<std::string>();
}

std::optional<bool> Fields::flag(std::string_view name) {
  const Json* value = take(name);
  if (!value) return std::nullopt;
  if (!value->is_boolean()) refuse("`{}` must be true or false", name);
  return value->get<bool>();
}

std::optional<int> Fields::count(std::string_view name) {
  constexpr unsigned limit = std::numeric_limits<int>::max();
  const Json* value = take(name);
  if (!value) return std::nullopt;
  if (!value->is_number_integer() || value->get<std::uint64_t>() > limit) {
    refuse("`{}` must be a whole number from 0 to {}", name, limit);
  }
  return value->get<int>();
}

Json Fields::take_request_fields() {
  Json fields = Json::object();
  for (const std::string& name : request_fields()) {
    if (name == "prompt" || name == "messages" || taken(name)) continue;
    if (const Json* value = take(name)) fields[name] = *value;
  }
  return fields;
}

void Fields::ignore(std::initializer_list<std::string_view> names) {
  taken_.insert(taken_.end(), names);
}

void Fields::allow_only(std::string_view name, const std::vector<Json>& neutral_values) {
  const Json* value = take(name);
  if (value && std::ranges::find(neutral_values, *value) == neutral_values.end()) {
    refuse("`{}` is not supported, other than as {}", name, neutral_values.front().dump());
  }
}

void Fields::refuse_others() const {
  for (const auto& [name, value] : object_.get_ref<const Json::object_t&>()) {
    if (value.is_null() || taken(name)) continue;
    const std::vector<std::string> known(taken_.begin(), taken_.end());
    refuse("`{}` is not supported{}", name, did_you_mean(name, known));
  }
}

bool Fields::taken(std::string_view name) const {
  return std::ranges::find(taken_, name) != taken_.end();
}

Request prompt_settings(Json fields, const Request& defaults) {
  fields["prompt"] = "";
  return parse_request(fields, defaults);
}

std::vector<Request> requests_for(const Json& prompts, const Request& settings,
                                  std::string_view field) {
  const std::size_t limit = std::min(max_prompts, max_copied_bytes / held_bytes(settings));
  if (prompts.size() > limit) refuse("with these fields, `{}` may hold {} prompts", field, limit);
  std::vector<Request> requests;
  requests.reserve(prompts.size());
  for (const Json& prompt : prompts) {
    if (prompt.is_null()) refuse("`{}` must not hold null", field);
    requests.push_back(parse_request(Json{{"prompt", prompt}}, settings));
  }
  return requests;
}

Json text_list(const Json& value, std::string_view field) {
  Json list = value.is_array() ? value : Json::array({value});
  if (!std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_string))) {
    refuse("`{}` must be a string or a list of strings", field);
  }
  return list;
}

}  // namespace spillway
