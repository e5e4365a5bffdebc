#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

// Headers need only this; a source file that handles values adds <nlohmann/json.hpp>.
namespace spillway {

// Keeps the order of keys, which chat templates and saved plans show to people.
using Json = nlohmann::ordered_json;

constexpr int max_json_depth = 64;

// Refuses malformed text and nesting past `max_json_depth`; `origin` names it in the message.
Json parse_json(std::string_view text, std::string_view origin);
Json read_json(const std::filesystem::path& path);

// Bytes that are not UTF-8, which a refusal may quote, become U+FFFD.
std::string json_text(const Json& value);

// Null if it is absent.
const Json& field(const Json& object, std::string_view name);

}  // namespace spillway
