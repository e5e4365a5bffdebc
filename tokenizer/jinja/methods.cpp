// The methods of strings and dicts.

#include <unicode/locid.h>
#include <unicode/uchar.h>
#include <unicode/unistr.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstring>

#include "base/error.h"
#include "tokenizer/jinja/library.h"
#include "tokenizer/unicode.h"

namespace spillway::jinja {
namespace {

using tokenizing::CodePoint;
using tokenizing::next_char;

bool is_python_space(CodePoint code) {
  return tokenizing::is_space(code) || (code >= 0x1C && code <= 0x1F);
}

std::string_view strip_if(std::string_view text, bool start, bool end, const auto& unwanted) {
  for (std::size_t at = 0; start && !text.empty() && unwanted(next_char(text, at)); at = 0) {
    text.remove_prefix(at);
  }
  for (std::size_t at = text.size();
       end && at > 0 && unwanted(tokenizing::previous_char(text, at));) {
    text = text.substr(0, at);
  }
  return text;
}

Value strip(std::string_view text, bool start, bool end, const Value& characters) {
  if (characters.as<None>()) return strip_spaces(text, start, end);
  return strip_if(text, start, end, [&](CodePoint code) {
    std::string letter;
    tokenizing::append_char(letter, code);
    return characters.text().find(letter) != std::string::npos;
  });
}

// In linear time, which std::string::find does not promise.
std::size_t find(std::string_view text, std::string_view part) {
  const void* found = memmem(text.data(), text.size(), part.data(), part.size());
  return found ? static_cast<const char*>(found) - text.data() : std::string_view::npos;
}

// Calls `visit` with each part between the first `maximum` separators, and with the rest.
void for_each_part(std::string_view text, std::string_view separator, Integer maximum,
                   const auto& visit) {
  if (separator.empty()) refuse("a string is split or replaced at an empty string");
  for (std::size_t at = 0; maximum != 0 && (at = find(text, separator)) != text.npos; --maximum) {
    visit(text.substr(0, at));
    text.remove_prefix(at + separator.size());
  }
  visit(text);
}

List split(std::string_view text, std::string_view separator, Integer maximum) {
  List parts;
  for_each_part(text, separator, maximum, [&](std::string_view part) { parts.emplace_back(part); });
  return parts;
}

std::string replace(std::string_view text, std::string_view old, std::string_view by,
                    Integer maximum) {
  std::string result;
  for_each_part(text, old, maximum, [&](std::string_view part) {
    if (part.data() != text.data()) result += by;
    result += part;
    spend(by.size());
    require_memory(result.size());
  });
  return result;
}

List split_lines(std::string_view text, bool keep_ends) {
  const auto in_line = [](CodePoint code) {
    return std::u32string_view(U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029").find(code) ==
           std::string::npos;
  };
  List lines;
  while (!text.empty()) {
    const std::size_t length = text.size() - strip_if(text, true, false, in_line).size();
    std::size_t end = length + text.substr(length).starts_with("\r\n");
    if (end < text.size()) next_char(text, end);
    lines.emplace_back(text.substr(0, keep_ends ? end : length));
    text.remove_prefix(end);
  }
  return lines;
}

Value reversed(const Value& value) { return slice(value, None(), None(), Integer{-1}); }

// Python's str.format, for fields that are empty or hold a position or a name.
std::string format_fields(std::string_view text, const Arguments& arguments) {
  std::string result;
  std::size_t next = 0;
  for (std::size_t at = 0; (at = text.find_first_of("{}")) != text.npos;) {
    const bool doubled = at + 1 < text.size() && text[at + 1] == text[at];
    result += text.substr(0, at + doubled);
    const std::size_t end = doubled ? at + 1 : text.find('}', at);
    if (!doubled) {
      if (end == text.npos || end == at) refuse("a format string has a single brace");
      const std::string_view name = text.substr(at + 1, end - at - 1);
      std::size_t position = name.empty() ? next++ : SIZE_MAX;
      if (name.find_first_not_of("0123456789") == name.npos) {
        std::from_chars(name.data(), name.data() + name.size(), position);
      }
      const Value field = arguments.get(position, name);
      if (!field.is_defined())
        refuse("the format field `{{{}}}` is not given or not supported", name);
      result += to_text(field);
      require_memory(result.size());
    }
    text.remove_prefix(end + 1);
  }
  return result.append(text);
}

List split_words(std::string_view text, Integer maximum) {
  List words;
  while (!(text = strip_spaces(text, true, false)).empty()) {
    const auto in_word = [&](CodePoint code) {
      return std::ssize(words) == maximum || !is_python_space(code);
    };
    const std::size_t length = text.size() - strip_if(text, true, false, in_word).size();
    words.emplace_back(text.substr(0, length));
    text.remove_prefix(length);
  }
  return words;
}

std::string change_case(std::string_view text, bool upper) {
  spend(step_work + text.size());
  icu::UnicodeString wide = icu::UnicodeString::fromUTF8(text);
  const icu::Locale& root = icu::Locale::getRoot();
  std::string result;
  (upper ? wide.toUpper(root) : wide.toLower(root)).toUTF8String(result);
  return result;
}

std::string capitalize(std::string_view text) {
  std::size_t first = 0;
  if (!text.empty()) next_char(text, first);
  return change_case(text.substr(0, first), true) + change_case(text.substr(first), false);
}

// Capitalises each run of characters that `in_word` accepts.
std::string title(std::string_view text, bool (*in_word)(CodePoint)) {
  std::string result;
  while (!text.empty()) {
    const std::string_view word = strip_if(text, true, false, std::not_fn(in_word));
    const std::string_view rest = strip_if(word, true, false, in_word);
    result.append(text, 0, text.size() - word.size());
    result += capitalize(word.substr(0, word.size() - rest.size()));
    text = rest;
  }
  return result;
}

bool has_affix(std::string_view text, const Value& choices, bool at_start) {
  return std::ranges::any_of(
      choices.as<List>() ? choices.items() : List{choices}, [&](const Value& affix) {
        return at_start ? text.starts_with(affix.text()) : text.ends_with(affix.text());
      });
}

Value call_string_method(std::string_view name, const Value& value, const Arguments& arguments) {
  const std::string& text = value.text();
  const Value all = Integer{-1};
  if (name == "split") {
    const Value separator = arguments.get(0, "sep", None());
    const Integer maximum = arguments.get(1, "maxsplit", all).integer();
    return separator.as<None>() ? split_words(text, maximum)
                                : split(text, separator.text(), maximum);
  }
  if (name == "replace") {
    const Integer maximum = arguments.get(2, "count", all).integer();
    return replace(text, arguments.get(0, "old").text(), arguments.get(1, "new").text(), maximum);
  }
  if (name == "rsplit") {
    const Value separator = arguments.get(0, "sep", None());
    const Arguments backwards{{separator.as<None>() ? separator : reversed(separator),
                               arguments.get(1, "maxsplit", all)}};
    List parts = reversed(call_string_method("split", reversed(value), backwards)).items();
    for (Value& part : parts) part = reversed(part);
    return parts;
  }
  if (name == "format") return format_fields(text, arguments);
  arguments.at_most(1, name);
  const Value argument = arguments.get(0, "chars", None());
  if (name == "strip") return strip(text, true, true, argument);
  if (name == "lstrip") return strip(text, true, false, argument);
  if (name == "rstrip") return strip(text, false, true, argument);
  if (name == "startswith") return has_affix(text, argument, true);
  if (name == "endswith") return has_affix(text, argument, false);
  if (name == "join") return apply_filter("join", argument, {{value}});
  if (name == "splitlines") return split_lines(text, arguments.get(0, "keepends").truth());
  if (name == "count") {
    Integer parts = 0;
    for_each_part(text, argument.text(), -1, [&](std::string_view) { ++parts; });
    return parts - 1;
  }
  if (name == "find" || name == "rfind") {
    const bool last = name == "rfind";
    const Value whole = last ? reversed(value) : value;
    const std::size_t at = find(whole.text(), (last ? reversed(argument) : argument).text());
    if (at == std::string::npos) return Integer{-1};
    const auto index =
        static_cast<Integer>(tokenizing::count_chars(std::string_view(whole.text()).substr(0, at)));
    return last ? value.length() - index - argument.length() : index;
  }
  if (name == "partition" || name == "rpartition") {
    const bool last = name == "rpartition";
    const List parts =
        call_string_method(last ? "rsplit" : "split", value, {{argument.text(), Integer{1}}})
            .items();
    if (parts.size() == 2) return List{parts[0], argument, parts[1]};
    return last ? List{"", "", value} : List{value, "", ""};
  }
  if (name == "removeprefix" || name == "removesuffix") {
    const bool at_start = name == "removeprefix";
    const std::size_t size = has_affix(text, argument, at_start) ? argument.text().size() : 0;
    return text.substr(at_start ? size : 0, text.size() - size);
  }
  const auto consists_of = [&](const auto& wanted) {
    return !text.empty() && strip_if(text, true, false, wanted).empty();
  };
  if (name == "isspace") return consists_of(is_python_space);
  if (name == "isalpha") return consists_of(u_isalpha);
  if (name == "isdigit") {
    return consists_of([](CodePoint code) {
      const int type = u_getIntPropertyValue(code, UCHAR_NUMERIC_TYPE);
      return type == U_NT_DECIMAL || type == U_NT_DIGIT;
    });
  }
  if (name == "islower" || name == "isupper") {
    const bool upper = name == "isupper";
    return change_case(text, upper) == text && change_case(text, !upper) != text;
  }
  if (name == "upper" || name == "lower") return change_case(text, name == "upper");
  if (name == "capitalize") return capitalize(text);
  if (name == "title") {
    return title(text,
                 [](CodePoint code) -> bool { return u_hasBinaryProperty(code, UCHAR_CASED); });
  }
  refuse("the string method `{}` is not supported", name);
}

Value call_dict_method(std::string_view name, const Value& value, const Arguments& arguments) {
  if (name == "get") {
    const Value found = value.at(arguments.get(0, "key"));
    return found.is_defined() ? found : arguments.get(1, "default", None());
  }
  if (name == "keys") return value.items();
  if (name == "copy") return value;
  if (name != "items" && name != "values") refuse("the dict method `{}` is not supported", name);
  List list;
  for (const auto& [key, item] : value.dict()) {
    list.push_back(name == "items" ? Value(List{key, item}) : item);
  }
  return list;
}

}  // namespace

std::string_view strip_spaces(std::string_view text, bool start, bool end) {
  return strip_if(text, start, end, is_python_space);
}

std::string title_words(std::string_view text) {
  return title(text, [](CodePoint code) {
    return !is_python_space(code) && std::u32string_view(U"-({[<").find(code) == std::string::npos;
  });
}

Value call_method(std::string_view name, const Value& value, const Arguments& arguments) {
  if (value.as<std::string>()) return call_string_method(name, value, arguments);
  if (value.as<Dict>()) return call_dict_method(name, value, arguments);
  if (const auto* list = value.as<List>(); list && (name == "index" || name == "count")) {
    arguments.at_most(1, name);
    const Value item = arguments.get(0, "value");
    if (name == "count") return Integer{std::ranges::count(*list, item)};
    const auto found = std::ranges::find(*list, item);
    if (found == list->end()) refuse("`index` finds no such item in the list");
    return Integer{found - list->begin()};
  }
  refuse("{} has no method `{}`", value.type_name(), name);
}

}  // namespace spillway::jinja
