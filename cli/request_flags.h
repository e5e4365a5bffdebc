#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "cli/options.h"
#include "coordinator/requests/request_fields.h"

namespace spillway {

// "--from,--source-lang"
std::string flag_names(const RequestField& field);

// The words that followed each flag, by field.
using RequestWords = std::map<std::string_view, std::vector<std::string>>;

// Sets `defaults` and `defaults_json`. Refuses a wrong type or range.
void set_request_defaults(const RequestWords& given, ModelOptions& options);

}  // namespace spillway
