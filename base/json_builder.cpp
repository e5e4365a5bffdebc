#include "base/json_builder.h"

#include <unordered_map>

#include "base/error.h"

namespace spillway {

bool JsonBuilder::end_array() {
  const auto first = values_.begin() + starts_.back();
  return close(Json::array_t(std::move_iterator(first), std::move_iterator(values_.end())));
}

bool JsonBuilder::end_object() {
  Json::object_t object;
  object.reserve((values_.size() - starts_.back()) / 2);
  std::unordered_map<std::string_view, Json*> seen;
  for (std::size_t i = starts_.back(); i < values_.size(); i += 2) {
    const auto& name = values_[i].get_ref<const std::string&>();
    Json*& value = seen[name];
    if (!value) value = &object.emplace_back(name, nullptr).second;
    *value = std::move(values_[i + 1]);
  }
  return close(std::move(object));
}

bool JsonBuilder::parse_error(std::size_t /*at*/, const std::string& /*token*/,
                              const Json::exception& error) const {
  constexpr std::size_t longest_reason = 200;    // it quotes the token, which may be huge
  const std::string_view reason = error.what();  // "[json.exception.KIND] REASON"
  // The quoted bytes need not be UTF-8, and messages end up in JSON.
  std::string shown(reason.substr(reason.find(']') + 2, longest_reason));
  for (char& byte : shown) byte = static_cast<unsigned char>(byte) < 0x80 ? byte : '?';
  refuse("{} is not valid JSON: {}", origin_, shown);
}

bool JsonBuilder::add(Json value) {
  values_.push_back(std::move(value));
  return true;
}

bool JsonBuilder::open() {
  if (depth() == max_json_depth) refuse("{} nests deeper than {} levels", origin_, max_json_depth);
  starts_.push_back(std::ssize(values_));
  return true;
}

bool JsonBuilder::close(Json container) {
  values_.resize(starts_.back());
  starts_.pop_back();
  return add(std::move(container));
}

}  // namespace spillway
