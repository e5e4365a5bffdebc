#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "base/json.h"

// JSON as transformers writes a model's files, where a number may be Infinity, -Infinity or NaN:
// bare, as Python's json module spells them, or as {"__float__": "NaN"}. Not for requests.
namespace spillway {

Json parse_python_json(std::string_view text, std::string_view origin);
Json read_python_json(const std::filesystem::path& path);

// Writes those numbers bare, which every version of transformers reads.
std::string python_json_text(Json value, int indent = -1);

}  // namespace spillway
