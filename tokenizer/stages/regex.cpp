#include "tokenizer/stages/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cctype>
#include <string>

#include "base/error.h"

namespace spillway::tokenizing {
namespace {

template <auto Free>
struct Freeing {
  void operator()(auto* handle) const { Free(handle); }
};

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

// The patterns were written for Oniguruma, whose \s is Unicode's white space. PCRE2 adds U+180E.
std::string with_unicode_spaces(std::string_view pattern) {
  constexpr std::string_view spaces = R"(\t-\r\x{85}\p{Z})";
  std::string result;
  bool in_class = false;
  while (!pattern.empty()) {
    const std::string_view atom = pattern.substr(0, pattern[0] == '\\' ? 2 : 1);
    pattern.remove_prefix(atom.size());
    if (atom == "[" || atom == "]") in_class = atom == "[";
    if (atom == R"(\s)") {
      result += in_class ? std::string(spaces) : fmt::format("[{}]", spaces);
    } else if (atom == R"(\S)" && !in_class) {
      result += fmt::format("[^{}]", spaces);
    } else {
      result += atom;
    }
  }
  return result;
}

}  // namespace

struct Regex::Code {
  std::unique_ptr<pcre2_code, Freeing<pcre2_code_free>> compiled;
};

Regex::Regex(std::string_view pattern) {
  const std::string source = with_unicode_spaces(pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  auto code = std::make_shared<Code>();
  code->compiled.reset(pcre2_compile(
      reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr));
  if (!code->compiled) refuse("the pattern `{}` is invalid: {}", pattern, error_text(error));
  // Where the system forbids generated code this fails, and PCRE2 interprets the pattern.
  pcre2_jit_compile(code->compiled.get(), PCRE2_JIT_COMPLETE);
  code_ = std::move(code);
}

Regex Regex::literal(std::string_view text) {
  std::string pattern;
  for (const char byte : text) {
    if (byte > 0 && std::ispunct(byte)) pattern += '\\';
    pattern += byte;
  }
  return Regex(pattern);
}

std::optional<Regex::Match> Regex::find(std::string_view text, std::size_t from) const {
  thread_local const std::unique_ptr<pcre2_match_data, Freeing<pcre2_match_data_free>> match(
      pcre2_match_data_create(1, nullptr));
  if (from >= text.size()) return std::nullopt;
  const int result =
      pcre2_match(code_->compiled.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                  from, PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), nullptr);
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) refuse("the tokenizer's pattern gave up on this text: {}", error_text(result));
  const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(match.get());
  return Match{offsets[0], offsets[1]};
}

}  // namespace spillway::tokenizing
