#pragma once

#include <string>

#include "base/json.h"

namespace spillway {

// A grammar all of whose texts are valid under a JSON schema. It writes them in one style, with
// properties in the schema's order, so it does not have every valid text. Refuses a schema that is
// invalid or impossible, and any keyword that it cannot enforce.
//
// xgrammar has a translator of its own, which skips what it does not support.
std::string schema_gbnf(const Json& schema);

}  // namespace spillway
