#include "coordinator/constraints/scalars.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "coordinator/constraints/grammar.h"
#include "coordinator/constraints/regex.h"
#include "tokenizer/unicode.h"

namespace spillway {

// The lookahead tells xgrammar what can follow a string, which settles most tokens in advance.
const std::string_view scalar_rules = R"gbnf(
string-rest ::= ("\"" | [\u0020-\u0021\u0023-\u005b\u005d-\ud7ff\ue000-\U0010ffff] string-rest | "\\" escape string-rest) (= [,:}\]])
escape ::= ["\\/bfnrt] | "u" ([0-9a-cefA-CEF] hex hex hex | [dD] [0-7] hex hex | [dD] [89abAB] hex hex "\\u" [dD] [c-fC-F] hex hex)
hex ::= [0-9a-fA-F]
integer ::= "0" | "-"? [1-9] [0-9]{0,17}
number ::= "-"? ("0" | [1-9] [0-9]{0,17}) ("." [0-9]{1,17})? ([eE] [+\-]? [0-9]{1,2})?
)gbnf";

namespace {

using Real = long double;  // holds every 64-bit integer

constexpr Real infinity = std::numeric_limits<Real>::infinity();
constexpr Real max_integer = 1e18L;
constexpr Real max_fraction = 1e15L;
constexpr int max_multiples = 2000;

// Each has only valid texts, though not all of them.
std::string format_regex(const std::string& format) {
  const std::string year = R"(([1-9]\d{3}))";
  const std::string leap_year =
      R"(([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00))";
  const std::string date = "(" + year +
                           R"(-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30))"
                           R"(|(0[13578]|1[02])-31)|)" +
                           leap_year + "-02-29)";
  const std::string time =
      R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string clock = R"(T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S))";
  const std::string host = R"(([a-z0-9]{1,20}(-[a-z0-9]{1,20}){0,2}\.){1,3}[a-z]{2,12})";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string group = "[0-9a-f]{1,4}";
  const std::string path = R"(([\w.~!$&'()*+,;=:@/?-]|%[0-9A-F]{2})*)";
  const std::string uri =
      "[a-z]+://" + host + R"((:[1-9]\d{0,3})?(/)" + path + ")?(#" + path + ")?";
  const std::map<std::string, std::string> formats = {
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"duration",
       R"(P((\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)()" + clock + ")?|" + clock + R"(|\d+W))"},
      {"email", R"([\w+-]{1,20}(\.[\w+-]{1,20}){0,2}@)" + host},
      {"hostname", host},
      {"ipv4", "(" + octet + R"(\.){3})" + octet},
      {"ipv6", fmt::format("({0}:){{7}}{0}|({0}(:{0}){{0,3}})?::({0}(:{0}){{0,2}})?", group)},
      {"uri", uri},
      {"uuid", "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"}};
  const auto found = formats.find(format);
  if (found == formats.end()) refuse("the schema's `format` {} is not supported", format);
  return found->second;
}

struct Bound {
  Real value;
  bool exclusive = false;
};

struct Range {
  explicit Range(const Subschemas& schemas) {
    for (const bool exclusive : {false, true}) {
      for (const Json* bound : schemas.values(exclusive ? "exclusiveMinimum" : "minimum")) {
        if (bound->get<Real>() >= min.value) min = {bound->get<Real>(), exclusive};
      }
      for (const Json* bound : schemas.values(exclusive ? "exclusiveMaximum" : "maximum")) {
        if (bound->get<Real>() <= max.value) max = {bound->get<Real>(), exclusive};
      }
    }
  }

  bool is_bounded() const { return min.value > -infinity || max.value < infinity; }
  bool holds(Real value) const {
    return (min.exclusive ? value > min.value : value >= min.value) &&
           (max.exclusive ? value < max.value : value <= max.value);
  }
  void require_within(Real limit) const {
    if (min.value < limit && max.value > -limit) return;
    refuse("the schema's `minimum` or `maximum` allows only numbers beyond {:g}",
           static_cast<double>(limit));
  }

  Bound min{-infinity};
  Bound max{infinity};
};

bool is_multiple(Real value, const Subschemas& schemas) {
  return std::ranges::all_of(schemas.values("multipleOf"), [&](const Json* step) {
    return std::fmod(value, step->get<Real>()) == 0;
  });
}

std::string multiples_gbnf(const Subschemas& schemas, const Range& range) {
  const auto step = schemas.values("multipleOf").front()->get<Real>();
  const Real first = std::ceil(range.min.value / step);
  const Real count = std::floor(range.max.value / step) - first + 1;
  // Validators disagree on steps such as 0.1, which binary fractions cannot hold.
  if (std::fmod(step * 1024, 1) != 0 || count > max_multiples) {
    refuse(
        "the schema's `multipleOf` must be a whole number or a binary fraction such as 0.25, with "
        "at most {} multiples between `minimum` and `maximum`",
        max_multiples);
  }
  range.require_within(max_fraction);
  std::string text;
  for (int index = 0; index < count; ++index) {
    const auto value = static_cast<double>((first + index) * step);
    if (!range.holds(value) || !is_multiple(value, schemas)) continue;
    if (std::fmod(value, 1) != 0 && !schemas.allows("number")) continue;
    text += (text.empty() ? "" : " | ") + gbnf_literal(fmt::format("{}", value));
  }
  return text.empty() ? "" : "(" + text + ")";
}

std::string integers_gbnf(const Range& range) {
  if (!range.is_bounded()) return "integer";
  range.require_within(max_integer);
  Real first = std::ceil(std::max(range.min.value, -max_integer + 1));
  Real last = std::floor(std::min(range.max.value, max_integer - 1));
  if (!range.holds(first)) ++first;
  if (!range.holds(last)) --last;
  if (first > last) return "";
  return regex_gbnf(
      integer_range_regex(static_cast<std::int64_t>(first), static_cast<std::int64_t>(last)));
}

std::string fractions_gbnf(const Range& range) {
  if (!range.is_bounded()) return "number";
  range.require_within(max_fraction);
  const auto min = static_cast<double>(std::max(range.min.value, -max_fraction));
  const auto max = static_cast<double>(std::min(range.max.value, max_fraction));
  if (min > max || (min == max && !range.holds(min))) return "";
  if (min == max) return gbnf_literal(json_text(min));
  const std::string regex = number_range_regex(min, max, range.min.exclusive, range.max.exclusive);
  if (regex.find_first_of("0123456789") == std::string::npos) {
    refuse("no number with six decimals lies between the schema's `minimum` and `maximum`");
  }
  return regex_gbnf(regex);
}

void refuse_beside_list(const Subschemas& schemas, std::initializer_list<const char*> keywords) {
  for (const char* keyword : keywords) {
    if (!schemas.has(keyword)) continue;
    refuse("the schema's `{}` is not supported beside `enum` or `const`", keyword);
  }
}

bool fits(const Json& value, const Subschemas& schemas) {
  if (value.is_number()) {
    const auto number = value.get<Real>();
    return schemas.allows(std::fmod(number, 1) == 0 ? "integer" : "number") &&
           Range(schemas).holds(number) && is_multiple(number, schemas);
  }
  if (!schemas.allows(value.type_name())) return false;
  if (value.is_string()) {
    refuse_beside_list(schemas, {"pattern", "format"});
    const std::size_t length = tokenizing::count_chars(value.get_ref<const std::string&>());
    return schemas.count("minLength", "maxLength").holds(static_cast<std::int64_t>(length));
  }
  if (value.is_array()) {
    refuse_beside_list(schemas, {"items", "prefixItems", "minItems", "maxItems", "uniqueItems"});
  } else if (value.is_object()) {
    refuse_beside_list(schemas, {"properties", "required", "additionalProperties", "propertyNames",
                                 "minProperties", "maxProperties"});
  }
  return true;
}

}  // namespace

std::string string_gbnf(const Subschemas& schemas) {
  const Count length = schemas.count("minLength", "maxLength");
  if (length.min > length.max) return "";
  std::set<std::string> patterns;
  for (const Json* pattern : schemas.values("pattern"))
    patterns.insert(pattern->get<std::string>());
  for (const Json* format : schemas.values("format")) {
    patterns.insert(format_regex(format->get<std::string>()));
  }
  if (patterns.size() > 1) refuse("a string in the schema may have only one `pattern` or `format`");
  if (patterns.empty() && length.min == 0 && length.max == Count::unbounded) {
    return R"("\"" string-rest)";
  }
  try {
    const std::string body = json_pattern_gbnf(patterns.empty() ? "^" : *patterns.begin(), length);
    return body.empty() ? "" : fmt::format(R"("\"" {} "\"")", body);
  } catch (const Refusal& refusal) {
    refuse("in the schema's `{}`, {}", schemas.has("format") ? "format" : "pattern",
           refusal.what());
  }
}

std::string number_gbnf(const Subschemas& schemas) {
  const Range range(schemas);
  const auto steps = schemas.values("multipleOf");
  if (!std::ranges::all_of(steps, [](const Json* step) { return *step == 1; })) {
    return multiples_gbnf(schemas, range);
  }
  return steps.empty() && schemas.allows("number") ? fractions_gbnf(range) : integers_gbnf(range);
}

bool same_value(const Json& a, const Json& b) {
  return a.is_structured() && b.is_structured() ? nlohmann::json(a) == nlohmann::json(b) : a == b;
}

std::optional<std::vector<const Json*>> listed_values(const Subschemas& schemas) {
  std::vector<std::vector<const Json*>> lists;
  for (const Json* value : schemas.values("const")) lists.push_back({value});
  for (const Json* values : schemas.values("enum")) {
    auto& list = lists.emplace_back();
    for (const Json& value : *values) list.push_back(&value);
  }
  if (lists.empty()) return std::nullopt;
  std::vector<const Json*> allowed;
  for (const Json* value : lists.front()) {
    const auto holds_it = [&](const std::vector<const Json*>& list) {
      return std::ranges::any_of(list,
                                 [&](const Json* other) { return same_value(*value, *other); });
    };
    if (std::all_of(lists.begin() + 1, lists.end(), holds_it) && fits(*value, schemas)) {
      allowed.push_back(value);
    }
  }
  return allowed;
}

}  // namespace spillway
