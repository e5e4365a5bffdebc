// The methods of strings and dicts.

#include <unicode/locid.h>
#include <unicode/uchar.h>
#include <unicode/unistr.h>

#include <algorithm>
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

List split(std::string_view text, std::string_view separator, Integer most) {
  if (separator.empty()) refuse("a string is split or replaced at an empty string");
  List parts;
  for (std::size_t at = 0;
       std::ssize(parts) != most && (at = find(text, separator)) != text.npos;) {
    parts.emplace_back(text.substr(0, at));
    text.remove_prefix(at + separator.size());
  }
  parts.emplace_back(text);
  return parts;
}

List split_words(std::string_view text, Integer most) {
  List words;
  while (!(text = strip_spaces(text, true, false)).empty()) {
    const auto in_word = [&](CodePoint code) {
      return std::ssize(words) == most || !is_python_space(code);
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
    const Integer most = arguments.get(1, "maxsplit", all).integer();
    return separator.as<None>() ? split_words(text, most) : split(text, separator.text(), most);
  }
  if (name == "replace") {
    const Integer most = arguments.get(2, "count", all).integer();
    return apply_filter("join", split(text, arguments.get(0, "old").text(), most),
                        {{arguments.get(1, "new").text()}});
  }
  arguments.at_most(1, name);
  const Value argument = arguments.get(0, "chars", None());
  if (name == "strip") return strip(text, true, true, argument);
  if (name == "lstrip") return strip(text, true, false, argument);
  if (name == "rstrip") return strip(text, false, true, argument);
  if (name == "startswith") return has_affix(text, argument, true);
  if (name == "endswith") return has_affix(text, argument, false);
  if (name == "join") return apply_filter("join", argument, {{value}});
  if (name == "count") return Integer{std::ssize(split(text, argument.text(), -1)) - 1};
  if (name == "find") {
    const std::size_t at = find(text, argument.text());
    return at == std::string::npos ? all : Value(text.substr(0, at)).length();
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
  refuse("{} has no method `{}`", value.type_name(), name);
}

}  // namespace spillway::jinja
