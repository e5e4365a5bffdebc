#include "base/json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"

namespace spillway {

Json parse_json(std::string_view text, std::string_view origin) {
  const auto limit_depth = [&](int depth, Json::parse_event_t, Json&) {
    if (depth > max_json_depth) refuse("{} nests deeper than {} levels", origin, max_json_depth);
    return true;
  };
  try {
    return Json::parse(text, limit_depth);
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();  // "[json.exception.KIND] REASON"
    refuse("{} is not valid JSON: {}", origin, reason.substr(reason.find(']') + 2));
  }
}

Json read_json(const std::filesystem::path& path) {
  return parse_json(read_file(path), path.string());
}

}  // namespace spillway
