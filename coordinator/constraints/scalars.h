#pragma once

#include <optional>
#include <string>
#include <vector>

#include "coordinator/constraints/subschemas.h"

// The parts of a JSON schema that have no subschemas of their own.
namespace spillway {

// GBNF expressions. Each is empty if no value fits.
std::string string_gbnf(const Subschemas& schemas);
std::string number_gbnf(const Subschemas& schemas);

// The rules that those refer to.
extern const std::string_view scalar_rules;

// The values that `enum` and `const` list and that the other keywords allow. Nothing if there is
// no such list.
std::optional<std::vector<const Json*>> listed_values(const Subschemas& schemas);

// Equality as JSON schemas define it, in which the order of keys does not count.
bool same_value(const Json& a, const Json& b);

}  // namespace spillway
