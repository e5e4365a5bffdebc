#include "tokenizer/files/tables.h"

#include "base/error.h"
#include "base/json_builder.h"
#include "tokenizer/files/base64.h"
#include "tokenizer/stages/vocabulary.h"

namespace spillway::tokenizing {
namespace {

void add_merge(std::string_view line, Pieces& merges) {
  const std::size_t space = line.find(' ');
  if (space == std::string_view::npos) refuse("the merge `{}` is not two tokens", line);
  merges.push_back(line.substr(0, space));
  merges.push_back(line.substr(space + 1));
}

enum class Format { tokenizer_json, vocab_json, tekken };
enum class Table { none, vocabulary, merges, ranked_pieces };

// Takes the parser's events inside the tables. All others go to a builder, where a table is null.
class Reader {
 public:
  Reader(Tables& tables, Format format)
      : tables_(tables),
        format_(format),
        table_(format == Format::vocab_json ? Table::vocabulary : Table::none) {}

  Json take() { return builder_.take(); }

  bool null() { return in(Table::ranked_pieces, 2) || outside().null(); }
  bool boolean(bool value) { return outside().boolean(value); }
  bool binary(Json::binary_t& value) { return outside().binary(value); }
  bool number_unsigned(std::uint64_t value) {
    return number_integer(static_cast<std::int64_t>(std::min<std::uint64_t>(value, INT64_MAX)));
  }

  bool number_integer(std::int64_t value) {
    if (in(Table::vocabulary, 2)) return number_float(static_cast<double>(value), {});
    if (in(Table::ranked_pieces, 2)) return true;  // its rank, which is its place in the list
    if (!in(Table::vocabulary, 1)) return outside().number_integer(value);
    tables_.pieces.set(checked_token_id(value), key_);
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
      add_merge(value, tables_.merges);
    } else if (in(Table::merges, 2)) {
      tables_.merges.push_back(value);
    } else if (in(Table::ranked_pieces, 2)) {
      if (key_ == "token_bytes") tables_.pieces.push_back(from_base64(value, "a token"));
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
    if (table_ == Table::none && format_ == Format::tekken) {
      if (builder_.depth() == 1 && key_ == "vocab") table_ = Table::ranked_pieces;
    } else if (table_ == Table::none && in_model_ && builder_.depth() == 2) {
      if (key_ == "vocab") table_ = Table::vocabulary;
      if (key_ == "merges") table_ = Table::merges;
    }
    if (table_ == Table::none) return false;
    if (++depth_in_table_ > 2) refuse_entry();
    merges_before_entry_ = tables_.merges.size();
    return true;
  }

  bool close_in_table() {
    if (table_ == Table::none) return false;
    if (in(Table::merges, 2) && tables_.merges.size() != merges_before_entry_ + 2) refuse_entry();
    if (--depth_in_table_ > 0) return true;
    table_ = Table::none;
    return builder_.null();
  }

  JsonBuilder builder_{"it"};
  Tables& tables_;
  Format format_;
  Table table_;
  Token merges_before_entry_ = 0;
  int depth_in_table_ = 0;  // 1 among its entries, 2 inside one
  bool in_model_ = false;
  std::string key_;
};

Json parse(std::istream& file, Tables& tables, Format format) {
  Reader reader(tables, format);
  Json::sax_parse(file, &reader);
  return reader.take();
}

}  // namespace

Json parse_around_tables(std::istream& file, Tables& tables) {
  return parse(file, tables, Format::tokenizer_json);
}

Json parse_around_ranked_pieces(std::istream& file, Pieces& pieces) {
  Tables tables;
  Json root = parse(file, tables, Format::tekken);
  pieces = std::move(tables.pieces);
  return root;
}

Pieces parse_vocab_json(std::istream& file) {
  Tables tables;
  parse(file, tables, Format::vocab_json);
  return std::move(tables.pieces);
}

Pieces parse_merges_txt(std::istream& file) {
  constexpr std::string_view byte_order_mark = "\uFEFF";
  Pieces merges;
  bool first = true;
  for (std::string line; std::getline(file, line); first = false) {
    if (first && line.starts_with(byte_order_mark)) line.erase(0, byte_order_mark.size());
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty() && !line.starts_with("#version")) add_merge(line, merges);
  }
  return merges;
}

}  // namespace spillway::tokenizing
