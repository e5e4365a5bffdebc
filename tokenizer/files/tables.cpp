#include "tokenizer/files/tables.h"

#include "base/error.h"
#include "base/json_builder.h"

namespace spillway::tokenizing {
namespace {

Merge parse_merge(std::string_view line) {
  const std::size_t space = line.find(' ');
  if (space == std::string_view::npos) refuse("the merge `{}` is not two tokens", line);
  return {std::string(line.substr(0, space)), std::string(line.substr(space + 1))};
}

enum class Table { none, vocabulary, merges };

// Takes the parser's events inside the tables. All others go to a builder, where a table is null.
class Reader {
 public:
  Reader(Tables& tables, Table root_table) : tables_(tables), table_(root_table) {}

  Json take() { return builder_.take(); }

  bool null() { return outside().null(); }
  bool boolean(bool value) { return outside().boolean(value); }
  bool binary(Json::binary_t& value) { return outside().binary(value); }
  bool number_unsigned(std::uint64_t value) {
    return number_integer(static_cast<std::int64_t>(std::min<std::uint64_t>(value, INT64_MAX)));
  }

  bool number_integer(std::int64_t value) {
    if (in(Table::vocabulary, 2)) return number_float(static_cast<double>(value), {});
    if (!in(Table::vocabulary, 1)) return outside().number_integer(value);
    const std::size_t id = checked_token_id(value);
    if (id >= tables_.pieces.size()) tables_.pieces.resize(id + 1);
    tables_.pieces[id] = key_;
    return true;
  }

  bool number_float(double value, const std::string& text) {
    if (!in(Table::vocabulary, 2)) return outside().number_float(value, text);
    tables_.scores.push_back(value);
    return true;
  }

  bool string(std::string& value) {
    if (in(Table::vocabulary, 2)) {
      tables_.pieces.push_back(value);
    } else if (in(Table::merges, 1)) {
      tables_.merges.push_back(parse_merge(value));
    } else if (in(Table::merges, 2)) {
      Merge& merge = tables_.merges.back();
      (merge.first.empty() ? merge.first : merge.second) += value;
    } else {
      outside().string(value);
    }
    return true;
  }

  bool key(std::string& name) {
    key_ = name;
    if (table_ != Table::none) return true;
    if (builder_.depth() == 1) in_model_ = name == "model";
    return builder_.key(name);
  }

  bool start_object(std::size_t size) { return open_in_table() || builder_.start_object(size); }
  bool start_array(std::size_t size) { return open_in_table() || builder_.start_array(size); }
  bool end_object() { return close_in_table() || builder_.end_object(); }
  bool end_array() { return close_in_table() || builder_.end_array(); }

  bool parse_error(std::size_t at, const std::string& token, const Json::exception& error) const {
    return builder_.parse_error(at, token, error);
  }

 private:
  bool in(Table table, int depth) const { return table_ == table && depth_in_table_ == depth; }

  [[noreturn]] void refuse_entry() const {
    refuse("an entry of its {} is malformed", table_ == Table::merges ? "merges" : "vocabulary");
  }

  JsonBuilder& outside() {
    if (table_ != Table::none) refuse_entry();
    return builder_;
  }

  // These two say whether the bracket belongs to a table.
  bool open_in_table() {
    if (table_ == Table::none && in_model_ && builder_.depth() == 2) {
      if (key_ == "vocab") table_ = Table::vocabulary;
      if (key_ == "merges") table_ = Table::merges;
    }
    if (table_ == Table::none) return false;
    if (++depth_in_table_ > 2) refuse_entry();
    if (in(Table::merges, 2)) tables_.merges.emplace_back();
    return true;
  }

  bool close_in_table() {
    if (table_ == Table::none) return false;
    if (--depth_in_table_ > 0) return true;
    table_ = Table::none;
    return builder_.null();
  }

  JsonBuilder builder_{"it"};
  Tables& tables_;
  Table table_;
  int depth_in_table_ = 0;  // 1 among its entries, 2 inside one
  bool in_model_ = false;
  std::string key_;
};

Json parse(std::string_view text, Tables& tables, Table root_table) {
  Reader reader(tables, root_table);
  Json::sax_parse(text, &reader);
  return reader.take();
}

}  // namespace

Json parse_around_tables(std::string_view text, Tables& tables) {
  return parse(text, tables, Table::none);
}

std::vector<std::string> parse_vocab_json(std::string_view text) {
  Tables tables;
  parse(text, tables, Table::vocabulary);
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
