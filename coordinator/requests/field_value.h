#pragma once

#include <limits>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/json.h"

namespace spillway {

// One field of a request, to be read as some type or refused by name.
struct FieldValue {
  std::string_view name;
  const Json& value;
  const Json& request;  // the object that holds it

  // Null if the request leaves that field unset.
  const Json& sibling(std::string_view other) const { return field(request, other); }

  [[noreturn]] void must_be(std::string_view what) const {
    if (!value.is_number()) refuse("`{}` must be {}", name, what);
    refuse("`{}` must be {}, not {}", name, what, value.dump());
  }

  bool flag() const {
    if (!value.is_boolean()) must_be("true or false");
    return value.get<bool>();
  }

  std::string text() const {
    if (!value.is_string()) must_be("a string");
    return value.get<std::string>();
  }

  bool is_within(double min, double max) const {
    return value.is_number() && value.get<double>() >= min && value.get<double>() <= max;
  }

  float number(double min, double max) const {
    if (!is_within(min, max)) must_be(fmt::format("a number from {} to {}", min, max));
    return value.get<float>();
  }

  int integer(int min, int max = std::numeric_limits<int>::max()) const {
    // Tables saved from data frames write 5 as 5.0.
    if (!is_within(min, max) || value.get<int>() != value.get<double>()) {
      must_be(fmt::format("a whole number from {} to {}", min, max));
    }
    return value.get<int>();
  }
};

}  // namespace spillway
