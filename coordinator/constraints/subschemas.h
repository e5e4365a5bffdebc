#pragma once

#include <compare>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "coordinator/constraints/gbnf.h"

namespace spillway {

// Subschemas that a value must fit all at once, with `$ref` and `allOf` already followed.
struct Subschemas {
  std::vector<const Json*> all;
  std::vector<const Json*> decided;  // `anyOf` and `oneOf` lists of which a branch is in `all`

  auto operator<=>(const Subschemas&) const = default;

  // The keyword's value in each subschema that has it.
  std::vector<const Json*> values(std::string_view keyword) const;
  bool has(std::string_view keyword) const { return !values(keyword).empty(); }
  bool has_false() const;
  Count count(std::string_view min_keyword, std::string_view max_keyword) const;
  // Whether `type` allows this JSON type. "number" stands for those that are not integers.
  bool allows(std::string_view type) const;
  std::vector<std::string> required() const;
};

// Checks a schema's keywords as it follows them.
class SchemaReader {
 public:
  explicit SchemaReader(const Json& root) : root_(&root) {}

  void add(const Json& schema, Subschemas& to);
  Subschemas property(const Subschemas& object, const std::string& name);
  // Every schema for the keyword, such as `additionalProperties`.
  Subschemas under(const Subschemas& parent, std::string_view keyword);
  Subschemas item(const Subschemas& array, std::size_t index);

  // Refuses once a schema has taken too much work, as combinations of `anyOf` can.
  void spend(std::size_t work);

 private:
  void check(const Json& schema, int depth);
  const Json& target(const Json& reference) const;

  const Json* root_;
  std::set<const Json*> checked_;
  std::size_t work_ = 0;
};

// `prefixItems`, or the list that older drafts give as `items`. Null if there is neither.
const Json& tuple_items(const Json& schema);

}  // namespace spillway
