#include "coordinator/constraints/schema.h"

#include <algorithm>
#include <deque>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "base/error.h"
#include "coordinator/constraints/scalars.h"
#include "coordinator/constraints/subschemas.h"

namespace spillway {
namespace {

using RuleId = std::size_t;

constexpr std::string_view json_types[] = {"null",   "boolean", "integer", "number",
                                           "string", "array",   "object"};

struct Alternative {
  std::string text;
  std::vector<RuleId> needs;  // the rules that `text` refers to
};

struct Rule {
  std::vector<Alternative> alternatives;
  std::string_view obstacle;  // the keywords to blame if there are none
};

std::string name_of(RuleId rule) { return fmt::format("r{}", rule); }

// A rule is possible if it has a finite text. Dropping the others leaves no dead ends.
std::vector<bool> find_possible(const std::deque<Rule>& rules, SchemaReader& reader) {
  std::vector<bool> possible(rules.size());
  const auto is_possible = [&](const Alternative& alternative) {
    return std::ranges::all_of(alternative.needs,
                               [&](RuleId rule) -> bool { return possible[rule]; });
  };
  for (bool changed = true; std::exchange(changed, false);) {
    reader.spend(rules.size());
    for (RuleId rule = rules.size(); rule-- > 0;) {
      if (possible[rule] || std::ranges::none_of(rules[rule].alternatives, is_possible)) continue;
      possible[rule] = true;
      changed = true;
    }
  }
  return possible;
}

// Without `type`, the keywords show which types are meant.
bool is_meant(const Subschemas& schemas, std::string_view type) {
  static const std::map<std::string_view, std::vector<std::string_view>> signs = {
      {"integer", {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}},
      {"string", {"minLength", "maxLength", "pattern", "format"}},
      {"array", {"items", "prefixItems", "minItems", "maxItems"}},
      {"object", {"properties", "required", "additionalProperties", "propertyNames"}}};
  if (schemas.has("type")) return schemas.allows(type);
  bool has_signs = false;
  for (const auto& [signed_type, keywords] : signs) {
    if (std::ranges::none_of(keywords, [&](auto keyword) { return schemas.has(keyword); }))
      continue;
    if (signed_type == type) return true;
    has_signs = true;
  }
  return !has_signs;
}

class Translator {
 public:
  explicit Translator(const Json& root) : reader_(root) {
    Subschemas schemas;
    reader_.add(root, schemas);
    rule_for(schemas);
    for (; !pending_.empty(); pending_.pop_front()) {
      define(pending_.front().first, pending_.front().second);
    }
  }

  std::string gbnf() {
    const std::vector<bool> possible = find_possible(rules_, reader_);
    const auto is_possible = [&](RuleId rule) -> bool { return possible[rule]; };
    if (!possible[0]) refuse("no value fits the schema: see its {}", obstacle(possible));
    std::string text = fmt::format("root ::= r0{}", scalar_rules);
    for (RuleId rule = 0; rule < rules_.size(); ++rule) {
      std::string body;
      for (const Alternative& alternative : rules_[rule].alternatives) {
        if (!std::ranges::all_of(alternative.needs, is_possible)) continue;
        body += (body.empty() ? "" : " | ") + alternative.text;
      }
      if (possible[rule]) text += fmt::format("{} ::= {}\n", name_of(rule), body);
    }
    return text;
  }

 private:
  std::string_view obstacle(const std::vector<bool>& possible) const {
    RuleId rule = 0;
    for (std::size_t steps = 0; steps < rules_.size(); ++steps) {
      if (rules_[rule].alternatives.empty()) return rules_[rule].obstacle;
      rule = *std::ranges::find_if(rules_[rule].alternatives.front().needs,
                                   [&](RuleId needed) { return !possible[needed]; });
    }
    return "`$ref`, which recurs without end";
  }

  RuleId new_rule(std::string_view obstacle = {}) {
    reader_.spend(64);
    rules_.push_back({.obstacle = obstacle});
    return rules_.size() - 1;
  }

  // Defined later, so that schemas can refer to themselves.
  RuleId rule_for(const Subschemas& schemas) {
    const auto [known, is_new] = known_.try_emplace(schemas, rules_.size());
    if (is_new) pending_.emplace_back(new_rule(), schemas);
    return known->second;
  }

  void add(RuleId rule, std::string text, std::vector<RuleId> needs = {}) {
    reader_.spend(text.size());
    if (!text.empty()) rules_[rule].alternatives.push_back({std::move(text), std::move(needs)});
  }

  void define(RuleId rule, const Subschemas& schemas) {
    std::string_view& obstacle = rules_[rule].obstacle;
    obstacle = "`false` subschema, or `required` beside `additionalProperties`";
    if (schemas.has_false() || add_branches(rule, schemas)) return;
    if (const auto values = values_of(schemas)) {
      obstacle = "`enum` or `const`";
      for (const Json* value : *values) add(rule, gbnf_literal(json_text(*value)));
      return;
    }
    obstacle = "`type`";
    if (is_meant(schemas, "null")) add(rule, R"("null")");
    if (is_meant(schemas, "boolean")) add(rule, R"("true" | "false")");
    if (is_meant(schemas, "integer")) {
      obstacle = "`minimum`, `maximum` and `multipleOf`";
      add(rule, number_gbnf(schemas));
    }
    if (is_meant(schemas, "string")) {
      obstacle = "`minLength` and `maxLength`";
      add(rule, string_gbnf(schemas));
    }
    if (is_meant(schemas, "array")) add_array(rule, schemas);
    if (is_meant(schemas, "object")) add_object(rule, schemas);
  }

  std::optional<std::vector<const Json*>> values_of(const Subschemas& schemas) {
    std::size_t comparisons = 1;
    for (const Json* list : schemas.values("enum")) {
      comparisons *= 1 + list->size();
      reader_.spend(comparisons * schemas.all.size());
    }
    return listed_values(schemas);
  }

  // Decides one `anyOf` or `oneOf`, if any is left. Each branch keeps the keywords around it.
  bool add_branches(RuleId rule, const Subschemas& schemas) {
    for (const std::string_view keyword : {"anyOf", "oneOf"}) {
      for (const Json* list : schemas.values(keyword)) {
        if (std::ranges::count(schemas.decided, list) > 0) continue;
        std::vector<Subschemas> branches;
        for (const Json& branch : *list) {
          Subschemas& own = branches.emplace_back(schemas);
          own.decided.push_back(list);
          reader_.add(branch, own);
          const RuleId branch_rule = rule_for(own);
          add(rule, name_of(branch_rule), {branch_rule});
        }
        if (keyword == "oneOf") require_disjoint(branches);
        return true;
      }
    }
    return false;
  }

  void require_disjoint(const std::vector<Subschemas>& branches) {
    for (auto a = branches.begin(); a != branches.end(); ++a) {
      for (auto b = branches.begin(); b != a; ++b) {
        if (are_disjoint(*a, *b, /*by_properties=*/true)) continue;
        refuse(
            "the branches of the schema's `oneOf` must differ in `type`, in their listed values, "
            "or in those of a required property; `anyOf` has no such rule");
      }
    }
  }

  bool are_disjoint(const Subschemas& a, const Subschemas& b, bool by_properties) {
    reader_.spend(16);
    if (a.has_false() || b.has_false()) return true;
    Subschemas both = a;
    both.all.insert(both.all.end(), b.all.begin(), b.all.end());
    if (const auto shared = values_of(both)) return shared->empty();
    const auto differs = [&](const std::string& name) {
      return are_disjoint(reader_.property(a, name), reader_.property(b, name), false);
    };
    return std::ranges::all_of(json_types, [&](std::string_view type) {
      return !both.allows(type) ||
             (type == "object" && by_properties && std::ranges::any_of(both.required(), differs));
    });
  }

  // `first`, then as many more as `count` allows, with commas between.
  static std::string series(const std::string& first, Count count) {
    const Count more{std::max<std::int64_t>(count.min - 1, 0),
                     count.max == Count::unbounded ? count.max : count.max - 1};
    return fmt::format("{} {}", first, gbnf_repeat(R"(", " )" + first, more));
  }

  void add_array(RuleId rule, const Subschemas& schemas) {
    Count count = schemas.count("minItems", "maxItems");
    rules_[rule].obstacle = "`minItems` and `maxItems`";
    if (count.min > count.max) return;
    const auto unique = schemas.values("uniqueItems");
    if (count.max > 1 && std::ranges::any_of(unique, [](const Json* it) { return *it == true; })) {
      refuse("the schema's `uniqueItems` is not supported");
    }
    std::int64_t tuple = 0;
    bool has_rest = false;
    for (const Json* schema : schemas.all) {
      tuple = std::max(tuple, std::ssize(tuple_items(*schema)));
      has_rest = has_rest || field(*schema, "items").is_object() ||
                 field(*schema, "additionalItems").is_object();
    }
    if (tuple > 0 && !has_rest) count.max = std::min(count.max, std::max(tuple, count.min));

    RuleId place = new_rule();
    add(rule, R"("[" )" + name_of(place), {place});
    for (std::int64_t index = 0;; ++index) {
      if (index >= count.min) add(place, R"("]")");
      if (index == count.max) return;
      const RuleId item = rule_for(reader_.item(schemas, index));
      const std::string comma = index == 0 ? "" : R"(", " )";
      if (index == tuple) {
        const Count rest{count.min - index,
                         count.max - (count.max == Count::unbounded ? 0 : index)};
        add(place, comma + series(name_of(item), rest) + R"( "]")", {item});
        return;
      }
      const RuleId next = new_rule();
      add(place, fmt::format("{}{} {}", comma, name_of(item), name_of(next)), {item, next});
      place = next;
    }
  }

  void add_object(RuleId rule, const Subschemas& schemas) {
    const Count count = schemas.count("minProperties", "maxProperties");
    rules_[rule].obstacle = "`minProperties` and `maxProperties`";
    if (count.min > count.max) return;
    std::vector<std::string> names;
    std::set<std::string> seen;
    for (const Json* properties : schemas.values("properties")) {
      for (const auto& [name, schema] : properties->get_ref<const Json::object_t&>()) {
        if (seen.insert(name).second) names.push_back(name);
      }
    }
    for (const std::string& name : schemas.required()) {
      if (seen.insert(name).second) names.push_back(name);
    }
    if (names.empty()) return add_map(rule, schemas, count);
    if (schemas.has("propertyNames")) {
      refuse("the schema's `propertyNames` is not supported beside `properties` or `required`");
    }
    add_record(rule, schemas, names, count);
  }

  // An object whose keys the model chooses.
  void add_map(RuleId rule, const Subschemas& schemas, Count count) {
    static const Json string_type = {{"type", "string"}};
    if (count.min > 1) {
      refuse("the schema's `minProperties` can be above 1 only with listed `properties`");
    }
    if (count.min == 0) add(rule, R"("{}")");
    if (count.max == 0) return;
    Subschemas keys = reader_.under(schemas, "propertyNames");
    reader_.add(string_type, keys);
    const RuleId key = rule_for(keys);
    const RuleId value = rule_for(reader_.under(schemas, "additionalProperties"));
    const std::string member = fmt::format(R"({} ": " {})", name_of(key), name_of(value));
    add(rule, fmt::format(R"("{{" {} "}}")", series(member, count)), {key, value});
  }

  // An object with only the listed keys. It has a rule for each key and each number of keys written
  // before it, as far as that number matters.
  void add_record(RuleId rule, const Subschemas& schemas, const std::vector<std::string>& names,
                  Count count) {
    const std::vector<std::string> required = schemas.required();
    const std::int64_t enough =
        count.max < std::ssize(names) ? count.max : std::max<std::int64_t>(count.min, 1);
    const std::string_view obstacle = "`required`, `minProperties` and `maxProperties`";
    std::map<std::int64_t, RuleId> places = {{0, new_rule(obstacle)}};
    add(rule, R"("{" )" + name_of(places[0]), {places[0]});
    for (const std::string& name : names) {
      reader_.spend(required.size());
      const bool is_optional = std::ranges::count(required, name) == 0;
      const RuleId value = rule_for(reader_.property(schemas, name));
      std::map<std::int64_t, RuleId> next;
      const auto place_after = [&](std::int64_t written) {
        if (!next.contains(written)) next[written] = new_rule(obstacle);
        return next[written];
      };
      for (const auto& [written, place] : places) {
        if (written < count.max) {
          const RuleId rest = place_after(std::min(written + 1, enough));
          const std::string key = gbnf_literal((written > 0 ? ", " : "") + json_text(name) + ": ");
          add(place, fmt::format("{} {} {}", key, name_of(value), name_of(rest)), {value, rest});
        }
        if (is_optional) add(place, name_of(place_after(written)), {place_after(written)});
      }
      places = std::move(next);
    }
    for (const auto& [written, place] : places) {
      if (written >= count.min) add(place, R"("}")");
    }
  }

  SchemaReader reader_;
  std::deque<Rule> rules_;  // the first is the root
  std::map<Subschemas, RuleId> known_;
  std::deque<std::pair<RuleId, Subschemas>> pending_;
};

}  // namespace

std::string schema_gbnf(const Json& schema) { return Translator(schema).gbnf(); }

}  // namespace spillway
