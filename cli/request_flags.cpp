#include "cli/request_flags.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"

namespace spillway {
namespace {

Json json_or_word(const std::string& word, const std::string& flag) {
  if (Json::accept(word)) return parse_json(word, flag);
  // People write numbers that JSON does not allow, such as ".5".
  double number = 0;
  const char* end = word.data() + word.size();
  const auto [rest, error] = std::from_chars(word.data(), end, number);
  return error == std::errc{} && rest == end && std::isfinite(number) ? Json(number) : Json(word);
}

Json value_of(const RequestField& field, const std::vector<std::string>& words) {
  const std::string& word = words.back();
  switch (field.flag) {
    case FlagKind::text:
      return word;
    case FlagKind::texts:
      return words;
    case FlagKind::file:
      return read_file(word);
    case FlagKind::prompt:
      return word.starts_with('[') ? parse_json(word, flag_names(field)) : Json(word);
    default:
      return json_or_word(word, flag_names(field));
  }
}

}  // namespace

std::string flag_names(const RequestField& field) {
  std::string name = fmt::format("--{}", field.name);
  std::ranges::replace(name, '_', '-');
  return field.alias.empty() ? name : fmt::format("{},{}", field.alias, name);
}

void set_request_defaults(const RequestWords& given, ModelOptions& options) {
  Json fields = Json::object();
  for (const RequestField& field : request_field_table()) {
    const auto words = given.find(field.name);
    if (words != given.end()) fields[field.name] = value_of(field, words->second);
  }
  options.defaults = parse_request(fields, options.defaults);
  try {
    options.defaults_json = fields.dump();
  } catch (const Json::type_error&) {
    refuse("the command line holds text that is not UTF-8");
  }
}

}  // namespace spillway
