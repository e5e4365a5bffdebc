#include "base/python_json.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/file.h"

namespace spillway {
namespace {

constexpr std::string_view tag = "__float__";

struct NonFinite {
  std::string_view word;
  double number;
};

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr std::array<NonFinite, 3> non_finite{{{"Infinity", infinity},
                                               {"-Infinity", -infinity},
                                               {"NaN", std::numeric_limits<double>::quiet_NaN()}}};

// Rewrites the bare words outside strings in the tagged form, which is standard JSON.
std::string tag_bare_words(std::string_view text) {
  std::string tagged;
  bool in_string = false;
  while (!text.empty()) {
    const auto begins = [&](const NonFinite& value) { return text.starts_with(value.word); };
    const auto* found = in_string ? non_finite.end() : std::ranges::find_if(non_finite, begins);
    if (found != non_finite.end()) {
      tagged += fmt::format(R"({{"{}":"{}"}})", tag, found->word);
      text.remove_prefix(found->word.size());
      continue;
    }
    if (text.front() == '"') in_string = !in_string;
    const std::string_view next = text.substr(0, text.front() == '\\' ? 2 : 1);
    tagged += next;
    text.remove_prefix(next.size());
  }
  return tagged;
}

void decode_tags(Json& value) {
  if (!value.is_structured()) return;
  if (const Json& word = field(value, tag); value.size() == 1 && word.is_string()) {
    const auto* found = std::ranges::find(non_finite, word.get<std::string>(), &NonFinite::word);
    if (found != non_finite.end()) value = found->number;
    return;
  }
  for (Json& member : value) decode_tags(member);
}

// The library would write null, so each number is a string until the text is made.
std::string placeholder(std::string_view word) { return fmt::format("{}{}", tag, word); }

void insert_placeholders(Json& value) {
  if (value.is_structured()) {
    for (Json& member : value) insert_placeholders(member);
  } else if (value.is_number_float() && !std::isfinite(value.get<double>())) {
    const auto number = value.get<double>();
    value = placeholder(std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity");
  }
}

}  // namespace

Json parse_python_json(std::string_view text, std::string_view origin) {
  Json value = parse_json(tag_bare_words(text), origin);
  decode_tags(value);
  return value;
}

Json read_python_json(const std::filesystem::path& path) {
  return parse_python_json(read_file(path), path.string());
}

std::string python_json_text(Json value, int indent) {
  insert_placeholders(value);
  std::string text = value.dump(indent);
  for (const NonFinite& number : non_finite) {
    boost::replace_all(text, '"' + placeholder(number.word) + '"', number.word);
  }
  return text;
}

}  // namespace spillway
