#include "tokenizer/unicode.h"

#include <unicode/uchar.h>

#include "base/error.h"

namespace spillway::tokenizing {

void append_char(std::string& text, CodePoint code) {
  char bytes[U8_MAX_LENGTH];
  int length = 0;
  U8_APPEND_UNSAFE(bytes, length, code);
  text.append(bytes, length);
}

std::size_t find_invalid_utf8(std::string_view text) {
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t start = at;
    if (next_char(text, at) < 0) return start;
  }
  return std::string_view::npos;
}

void require_utf8(std::string_view text, std::string_view what) {
  const std::size_t at = find_invalid_utf8(text);
  if (at == std::string_view::npos) return;
  refuse("{} is not UTF-8: byte {} is 0x{:02X}", what, at + 1, static_cast<uint8_t>(text[at]));
}

bool is_space(CodePoint code) {
  if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
  return u_isUWhiteSpace(code);
}

std::string_view trim_start(std::string_view text) {
  std::size_t start = 0;
  for (std::size_t at = 0; at < text.size() && is_space(next_char(text, at));) start = at;
  return text.substr(start);
}

std::string_view trim_end(std::string_view text) {
  std::size_t end = text.size();
  for (std::size_t at = end; at > 0 && is_space(previous_char(text, at));) end = at;
  return text.substr(0, end);
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = 0; !from.empty() && (at = text.find(from)) != std::string_view::npos;) {
    result.append(text, 0, at).append(to);
    text.remove_prefix(at + from.size());
  }
  result.append(text);
  return result;
}

void check_icu(UErrorCode status) {
  if (U_FAILURE(status)) fail("the Unicode library failed with {}", u_errorName(status));
}

}  // namespace spillway::tokenizing
