#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace spillway {

// Typed settings from config.json. One that is absent or null takes its fallback; one of the wrong
// type, or out of range, is refused by name.
class Config {
 public:
  static constexpr int max_size = 1 << 24;
  static constexpr int max_count = 1 << 12;

  Config(std::string_view text, std::string origin);

  bool has(const char* key) const;
  bool is_null(const char* key) const;  // present, as null

  int integer(const char* key, int fallback, int minimum, int maximum = max_size) const;
  // A width, a vocabulary or a context length.
  int size(const char* key, int fallback) const { return integer(key, fallback, 1); }
  // A number of layers or heads, or a head's size.
  int count(const char* key, int fallback) const { return integer(key, fallback, 1, max_count); }
  // Not negative. Without a fallback it is required.
  double number(const char* key, std::optional<double> fallback = {}) const;
  bool flag(const char* key, bool fallback) const;
  std::string text(const char* key, std::string_view fallback) const;
  std::vector<int> integers(const char* key) const;
  std::vector<std::string> texts(const char* key) const;
  Config section(const char* key) const;

  // `key` needs to be `reason`, and is not.
  [[noreturn]] void reject(const char* key, std::string_view reason) const;
  [[noreturn]] void not_implemented(const char* key) const;

 private:
  const Json* find(const char* key) const;
  std::string show(const char* key) const;

  std::shared_ptr<const Json> values_;
  std::string origin_;
};

}  // namespace spillway
