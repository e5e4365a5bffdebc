#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "base/error.h"
#include "base/json.h"

// Typed fields of a JSON object. Null counts as absent, and a wrong type is refused by name.
namespace spillway::tokenizing {

inline bool flag_field(const Json& object, const std::string& name, bool absent = false) {
  const Json& value = field(object, name);
  if (value.is_null()) return absent;
  if (!value.is_boolean()) refuse("`{}` must be true or false", name);
  return value.get<bool>();
}

inline std::string text_field(const Json& object, const std::string& name) {
  const Json& value = field(object, name);
  if (value.is_null()) return {};
  if (!value.is_string()) refuse("`{}` must be a string", name);
  return value.get<std::string>();
}

inline const Json::array_t& list_field(const Json& object, const std::string& name) {
  static const Json::array_t absent;
  const Json& value = field(object, name);
  if (value.is_null()) return absent;
  if (!value.is_array()) refuse("`{}` must be a list", name);
  return value.get_ref<const Json::array_t&>();
}

}  // namespace spillway::tokenizing
