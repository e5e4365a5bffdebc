#pragma once

#include <nlohmann/json.hpp>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace spillway {

// Builds a value from the events of Json::sax_parse. The library's own builder searches an ordered
// object at every key, which is quadratic, and cannot limit depth without searching arrays too.
class JsonBuilder {
 public:
  // `origin` names the text in refusals.
  explicit JsonBuilder(std::string_view origin) : origin_(origin) {}

  Json take() { return std::move(values_.front()); }
  std::size_t depth() const { return starts_.size(); }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(Json::binary_t& value) { return add(std::move(value)); }
  bool key(std::string& name) { return add(std::move(name)); }
  bool start_object(std::size_t /*size*/) { return open(); }
  bool start_array(std::size_t /*size*/) { return open(); }
  bool end_object();
  bool end_array();
  bool parse_error(std::size_t at, const std::string& token, const Json::exception& error) const;

 private:
  bool add(Json value);
  bool open();
  bool close(Json container);

  std::string_view origin_;
  std::vector<Json> values_;            // of every open container; an object's keys among them
  std::vector<std::ptrdiff_t> starts_;  // of each open container in `values_`
};

}  // namespace spillway
