#include "base/json.h"

#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/error.h"
#include "base/file.h"

namespace spillway {
namespace {

// The library's own builder searches an ordered object at every key, which is quadratic, and
// cannot limit depth without searching arrays too.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  explicit Builder(std::string_view origin) : origin_(origin) {}

  Json take() { return std::move(values_.front()); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add(value); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t& value) override { return add(std::move(value)); }
  bool key(string_t& value) override { return add(std::move(value)); }
  bool start_object(std::size_t /*size*/) override { return open(); }
  bool start_array(std::size_t /*size*/) override { return open(); }

  bool end_array() override {
    const auto first = values_.begin() + starts_.back();
    return close(Json::array_t(std::move_iterator(first), std::move_iterator(values_.end())));
  }

  bool end_object() override {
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

  bool parse_error(std::size_t /*at*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    constexpr std::size_t longest_reason = 200;    // it quotes the token, which may be huge
    const std::string_view reason = error.what();  // "[json.exception.KIND] REASON"
    // The quoted bytes need not be UTF-8, and messages end up in JSON.
    std::string shown(reason.substr(reason.find(']') + 2, longest_reason));
    for (char& byte : shown) byte = static_cast<unsigned char>(byte) < 0x80 ? byte : '?';
    refuse("{} is not valid JSON: {}", origin_, shown);
  }

 private:
  bool add(Json value) {
    values_.push_back(std::move(value));
    return true;
  }

  bool open() {
    if (starts_.size() == max_json_depth) {
      refuse("{} nests deeper than {} levels", origin_, max_json_depth);
    }
    starts_.push_back(std::ssize(values_));
    return true;
  }

  bool close(Json container) {
    values_.resize(starts_.back());
    starts_.pop_back();
    return add(std::move(container));
  }

  std::string_view origin_;
  std::vector<Json> values_;            // of every open container; an object's keys among them
  std::vector<std::ptrdiff_t> starts_;  // of each open container in `values_`
};

}  // namespace

Json parse_json(std::string_view text, std::string_view origin) {
  Builder builder(origin);
  Json::sax_parse(text, &builder);
  return builder.take();
}

Json read_json(const std::filesystem::path& path) {
  return parse_json(read_file(path), path.string());
}

}  // namespace spillway
