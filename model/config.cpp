#include "model/config.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/python_json.h"

namespace spillway {

Config::Config(std::string_view text, std::string origin)
    : values_(std::make_shared<Json>(parse_python_json(text, origin))), origin_(std::move(origin)) {
  if (!values_->is_object()) refuse("{} is not a JSON object", origin_);
}

const Json* Config::find(const char* key) const {
  const auto found = values_->find(key);
  return found == values_->end() || found->is_null() ? nullptr : &*found;
}

bool Config::has(const char* key) const { return find(key) != nullptr; }

bool Config::is_null(const char* key) const { return values_->contains(key) && !has(key); }

int Config::integer(const char* key, int fallback, int minimum, int maximum) const {
  const Json* value = find(key);
  if (!value) return fallback;
  if (!value->is_number_integer() || value->get<double>() < minimum ||
      value->get<double>() > maximum) {
    reject(key, fmt::format("a whole number from {} to {}", minimum, maximum));
  }
  return value->get<int>();
}

double Config::number(const char* key, std::optional<double> fallback) const {
  const Json* value = find(key);
  if (!value && fallback) return *fallback;
  if (!value || !value->is_number() || !std::isfinite(value->get<double>()) ||
      value->get<double>() < 0) {
    reject(key, "a number, 0 or more");
  }
  return value->get<double>();
}

bool Config::flag(const char* key, bool fallback) const {
  const Json* value = find(key);
  if (value && !value->is_boolean()) reject(key, "true or false");
  return value ? value->get<bool>() : fallback;
}

std::string Config::text(const char* key, std::string_view fallback) const {
  const Json* value = find(key);
  if (value && !value->is_string()) reject(key, "a string");
  return value ? value->get<std::string>() : std::string(fallback);
}

std::vector<int> Config::integers(const char* key) const {
  const Json* value = find(key);
  if (!value) return {};
  const auto fits = [](const Json& item) {
    return item.is_number_integer() && std::abs(item.get<double>()) <= max_size;
  };
  if (!value->is_array() || !std::ranges::all_of(*value, fits)) {
    reject(key, "a list of whole numbers");
  }
  return value->get<std::vector<int>>();
}

std::vector<std::string> Config::texts(const char* key) const {
  const Json* value = find(key);
  if (!value) return {};
  if (!value->is_array() || !std::ranges::all_of(*value, &Json::is_string)) {
    reject(key, "a list of strings");
  }
  return value->get<std::vector<std::string>>();
}

Config Config::section(const char* key) const {
  const Json* value = find(key);
  return {value ? python_json_text(*value) : "{}", fmt::format("{} in {}", key, origin_)};
}

std::string Config::show(const char* key) const {
  const Json* value = find(key);
  return value ? fmt::format("{:.200}", python_json_text(*value)) : "not set";
}

void Config::reject(const char* key, std::string_view reason) const {
  refuse("{}: {} is {}, but must be {}", origin_, key, show(key), reason);
}

void Config::not_implemented(const char* key) const {
  refuse("{}: {} is {}, which Spillway does not implement", origin_, key, show(key));
}

}  // namespace spillway
