#include <unicode/uchar.h>
#include <unicode/utf16.h>

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "tokenizer/jinja/library.h"
#include "tokenizer/unicode.h"

namespace spillway::jinja {
namespace {

using tokenizing::CodePoint;

// Writes values as JSON or as Python's repr, which differ little.
struct Printer {
  bool json = false;
  bool only_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string after_item = ", ";
  std::string after_key = ": ";
  std::string out;

  void write(std::string_view text) {
    spend(text.size() + 1);
    require_memory(out.size() + text.size());
    out += text;
  }

  void print(const Value& value, int level = 0) {
    spend(step_work);
    if (value.as<std::string>()) return print_string(value.text());
    if (const auto* list = value.as<List>()) {
      return print_all("[", *list, "]", level, [&](const Value& item) { print(item, level + 1); });
    }
    if (const auto* dict = value.as<Dict>()) return print_dict(*dict, level);
    if (const auto* flag = value.as<bool>()) {
      return write(json ? (*flag ? "true" : "false") : (*flag ? "True" : "False"));
    }
    if (value.as<Integer>()) return write(std::to_string(value.integer()));
    if (value.as<double>()) return print_float(value.number());
    if (value.as<None>()) return write(json ? "null" : "None");
    if (value.is_defined() || json) refuse("{} cannot be printed", value.type_name());
    write("Undefined");
  }

  void print_float(double number) {
    const std::string text = fmt::format("{}", number);
    write(text.find_first_of(".en") == std::string::npos ? text + ".0" : text);
  }

  void print_dict(Dict dict, int level) {
    if (sort_keys) {
      std::ranges::stable_sort(dict, {}, [](const auto& entry) { return entry.first.text(); });
    }
    print_all("{", dict, "}", level, [&](const auto& entry) {
      print(json ? Value(to_text(entry.first)) : entry.first);
      write(after_key);
      print(entry.second, level + 1);
    });
  }

  void print_all(std::string_view open, const auto& items, std::string_view close, int level,
                 const auto& print_item) {
    write(open);
    for (const auto& item : items) {
      if (&item != &items.front()) write(after_item);
      break_line(level + 1);
      print_item(item);
    }
    if (!items.empty()) break_line(level);
    write(close);
  }

  void break_line(int level) {
    if (!indent) return;
    write("\n");
    for (int i = 0; i < level; ++i) write(*indent);
  }

  void print_string(std::string_view text) {
    const auto holds = [&](char quote) { return text.find(quote) != std::string_view::npos; };
    const std::string quote = json || (holds('\'') && !holds('"')) ? "\"" : "'";
    write(quote);
    for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end) {
      const CodePoint code = tokenizing::next_char(text, end);
      if (code == quote[0] || code == '\\') write("\\");
      const std::string escaped = escape(code);
      write(escaped.empty() ? text.substr(begin, end - begin) : escaped);
    }
    write(quote);
  }

  // Empty for a character that stands for itself.
  std::string escape(CodePoint code) const {
    if (code == '\n') return "\\n";
    if (code == '\r') return "\\r";
    if (code == '\t') return "\\t";
    if (json) {
      if (code == '\b') return "\\b";
      if (code == '\f') return "\\f";
      if (code >= ' ' && (code <= '~' || !only_ascii)) return {};
      if (code <= 0xFFFF) return fmt::format("\\u{:04x}", code);
      return fmt::format("\\u{:04x}\\u{:04x}", int{U16_LEAD(code)}, int{U16_TRAIL(code)});
    }
    if (code == ' ' || (U_GET_GC_MASK(code) & (U_GC_C_MASK | U_GC_Z_MASK)) == 0) return {};
    if (code <= 0xFF) return fmt::format("\\x{:02x}", code);
    return code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
  }
};

}  // namespace

std::string to_text(const Value& value) {
  if (value.as<std::string>()) return value.text();
  if (!value.is_defined()) return {};
  Printer printer;
  printer.print(value);
  return std::move(printer.out);
}

std::string to_json(const Value& value, const Arguments& arguments) {
  Printer printer{.json = true,
                  .only_ascii = arguments.get(0, "ensure_ascii").truth(),
                  .sort_keys = arguments.get(3, "sort_keys").truth()};
  if (const Value indent = arguments.get(1, "indent", None()); !indent.as<None>()) {
    printer.indent = (indent.is_whole() ? apply_operator("*", " ", indent) : indent).text();
    printer.after_item = ",";
  }
  if (const Value separators = arguments.get(2, "separators"); separators.truth()) {
    printer.after_item = separators.at(Integer{0}).text();
    printer.after_key = separators.at(Integer{1}).text();
  }
  printer.print(value);
  return std::move(printer.out);
}

}  // namespace spillway::jinja
