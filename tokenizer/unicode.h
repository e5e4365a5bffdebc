#pragma once

#include <unicode/utf8.h>
#include <unicode/utypes.h>

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

namespace spillway::tokenizing {

using CodePoint = UChar32;

// Reads the character at `at` and moves past it. An ill-formed sequence gives a negative value.
inline CodePoint next_char(std::string_view text, std::size_t& at) {
  const char* bytes = text.data() + at;
  const auto size = static_cast<int>(std::min<std::size_t>(text.size() - at, U8_MAX_LENGTH));
  int length = 0;
  CodePoint code = 0;
  U8_NEXT(bytes, length, size, code);  // NOLINT(bugprone-inc-dec-in-conditions)
  at += length;
  return code;
}

// Reads the character that ends at `at` in valid text, and moves to its start.
inline CodePoint previous_char(std::string_view text, std::size_t& at) {
  do --at;
  while (at > 0 && U8_IS_TRAIL(text[at]));
  std::size_t start = at;
  return next_char(text, start);
}

inline std::size_t count_chars(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return !U8_IS_TRAIL(byte); });
}

void append_char(std::string& text, CodePoint code);

// The offset of the first byte that is not UTF-8, or npos.
std::size_t find_invalid_utf8(std::string_view text);

// Refuses text that is not UTF-8; `what` names it in the message.
void require_utf8(std::string_view text, std::string_view what);

bool is_space(CodePoint code);
std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);
inline std::string_view trim(std::string_view text) { return trim_end(trim_start(text)); }

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

void check_icu(UErrorCode status);

}  // namespace spillway::tokenizing
