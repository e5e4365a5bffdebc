#include "base/json.h"

#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/json_builder.h"

namespace spillway {
Json parse_json(std::string_view text, std::string_view origin) {
  JsonBuilder builder(origin);
  Json::sax_parse(text, &builder);
  return builder.take();
}

Json read_json(const std::filesystem::path& path) {
  return parse_json(read_file(path), path.string());
}

std::string json_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

const Json& field(const Json& object, std::string_view name) {
  static const Json absent;
  const auto found = object.find(name);
  return found == object.end() ? absent : *found;
}

}  // namespace spillway
