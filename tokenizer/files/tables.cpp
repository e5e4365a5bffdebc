#include "tokenizer/files/tables.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace spillway::tokenizing {
namespace {

Merge parse_merge(std::string_view line) {
  const std::size_t space = line.find(' ');
  if (space == std::string_view::npos) refuse("the merge `{}` is not two tokens", line);
  return {std::string(line.substr(0, space)), std::string(line.substr(space + 1))};
}

// Takes the events of nlohmann's parser, and builds a value of all that lies outside the tables.
class Reader {
 public:
  enum class Table { none, vocabulary, merges };

  Reader(Json& root, Tables& tables, Table root_table)
      : root_(root), tables_(tables), table_(root_table) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool binary(Json::binary_t& /*value*/) { return false; }
  bool number_unsigned(std::uint64_t value) {
    return number_integer(static_cast<std::int64_t>(std::min<std::uint64_t>(value, INT64_MAX)));
  }

  bool number_integer(std::int64_t value) {
    if (table_ == Table::none) return add(value);
    if (table_ != Table::vocabulary || depth_in_table_ != 1) {
      return number_float(static_cast<double>(value), {});
    }
    const std::size_t id = checked_token_id(value);
    if (id >= tables_.pieces.size()) tables_.pieces.resize(id + 1);
    tables_.pieces[id] = key_;
    return true;
  }

  bool number_float(double value, const std::string& /*text*/) {
    if (table_ != Table::vocabulary || depth_in_table_ != 2) return add(value);
    tables_.scores.push_back(value);
    return true;
  }

  bool string(std::string& value) {
    if (table_ == Table::vocabulary && depth_in_table_ == 2) {
      tables_.pieces.push_back(value);
    } else if (table_ == Table::merges && depth_in_table_ == 1) {
      tables_.merges.push_back(parse_merge(value));
    } else if (table_ == Table::merges && depth_in_table_ == 2) {
      Merge& merge = tables_.merges.back();
      (merge.first.empty() ? merge.first : merge.second) += value;
    } else {
      add(value);
    }
    return true;
  }

  bool key(std::string& name) {
    key_ = name;
    if (open_.size() == 1) in_model_ = name == "model";
    return true;
  }

  bool start_object(std::size_t /*size*/) { return open(Json::value_t::object); }
  bool start_array(std::size_t /*size*/) { return open(Json::value_t::array); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  static bool parse_error(std::size_t position, const std::string& /*token*/,
                          const Json::exception& /*error*/) {
    refuse("it is not valid JSON at byte {}", position);
  }

 private:
  [[noreturn]] void refuse_entry() const {
    refuse("an entry of its {} is malformed", table_ == Table::merges ? "merges" : "vocabulary");
  }

  Json& place(Json value) {
    // Keys are searched in order, so many of them would take quadratic time.
    constexpr std::size_t max_keys = 4096;
    if (table_ != Table::none) refuse_entry();
    if (open_.empty()) return root_ = std::move(value);
    Json& parent = *open_.back();
    if (parent.is_array()) return parent.emplace_back(std::move(value));
    if (parent.size() == max_keys) refuse("it has an object of over {} keys", max_keys);
    return parent[key_] = std::move(value);
  }

  bool add(Json value) {
    place(std::move(value));
    return true;
  }

  bool open(Json::value_t type) {
    if (table_ == Table::none && in_model_ && open_.size() == 2) {
      if (key_ == "vocab") table_ = Table::vocabulary;
      if (key_ == "merges") table_ = Table::merges;
    }
    if (table_ == Table::none) {
      if (open_.size() == max_json_depth) refuse("it nests deeper than {} levels", max_json_depth);
      open_.push_back(&place(type));
    } else if (++depth_in_table_ > 2) {
      refuse_entry();
    } else if (table_ == Table::merges && depth_in_table_ == 2) {
      tables_.merges.emplace_back();
    }
    return true;
  }

  bool close() {
    if (table_ == Table::none) {
      open_.pop_back();
    } else if (--depth_in_table_ == 0) {
      table_ = Table::none;
    }
    return true;
  }

  Json& root_;
  Tables& tables_;
  Table table_;
  int depth_in_table_ = 0;  // 1 among its entries, 2 inside one
  bool in_model_ = false;
  std::vector<Json*> open_;
  std::string key_;
};

Json parse(std::string_view text, Tables& tables, Reader::Table root_table) {
  Json root;
  Reader reader(root, tables, root_table);
  Json::sax_parse(text, &reader);
  return root;
}

}  // namespace

Json parse_around_tables(std::string_view text, Tables& tables) {
  return parse(text, tables, Reader::Table::none);
}

std::vector<std::string> parse_vocab_json(std::string_view text) {
  Tables tables;
  parse(text, tables, Reader::Table::vocabulary);
  return std::move(tables.pieces);
}

std::vector<Merge> parse_merges_txt(std::string_view text) {
  constexpr std::string_view byte_order_mark = "\uFEFF";
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  std::vector<Merge> merges;
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (!line.empty() && !line.starts_with("#version")) merges.push_back(parse_merge(line));
  }
  return merges;
}

}  // namespace spillway::tokenizing
