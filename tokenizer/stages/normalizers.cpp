#include "tokenizer/stages/normalizers.h"

#include <unicode/bytestream.h>
#include <unicode/normalizer2.h>

#include "base/error.h"
#include "tokenizer/unicode.h"

namespace spillway::tokenizing {
namespace {

// ICU sorts the marks on a character in quadratic time.
void check_combining_marks(const icu::Normalizer2& normalizer, std::string_view text) {
  constexpr int max_marks = 1000;
  int marks = 0;
  for (std::size_t at = 0; at < text.size();) {
    marks = normalizer.hasBoundaryBefore(next_char(text, at)) ? 0 : marks + 1;
    if (marks > max_marks) refuse("the text has over {} combining marks in a row", max_marks);
  }
}

}  // namespace

Normalizer normal_form(NormalForm form) {
  const bool compatible = form == NormalForm::nfkc || form == NormalForm::nfkd;
  const bool composed = form == NormalForm::nfc || form == NormalForm::nfkc;
  UErrorCode found = U_ZERO_ERROR;
  const icu::Normalizer2* normalizer = icu::Normalizer2::getInstance(
      nullptr, compatible ? "nfkc" : "nfc", composed ? UNORM2_COMPOSE : UNORM2_DECOMPOSE, found);
  check_icu(found);
  return [normalizer](std::string_view text) {
    check_combining_marks(*normalizer, text);
    std::string result;
    icu::StringByteSink<std::string> sink(&result);
    UErrorCode status = U_ZERO_ERROR;
    normalizer->normalizeUTF8(0, text, sink, nullptr, status);
    check_icu(status);
    return result;
  };
}

Normalizer replace(Regex pattern, std::string replacement) {
  return
      [pattern = std::move(pattern), replacement = std::move(replacement)](std::string_view text) {
        std::string result;
        std::size_t done = 0;
        while (const auto match = pattern.find(text, done)) {
          result.append(text, done, match->begin - done).append(replacement);
          done = match->end;
        }
        result.append(text, done);
        return result;
      };
}

Normalizer prepend(std::string prefix) {
  return [prefix = std::move(prefix)](std::string_view text) {
    return text.empty() ? std::string() : prefix + std::string(text);
  };
}

Normalizer strip(bool start, bool end) {
  return [start, end](std::string_view text) {
    if (start) text = trim_start(text);
    return std::string(end ? trim_end(text) : text);
  };
}

std::string normalize(std::span<const Normalizer> steps, std::string_view text) {
  // NFKC's worst case is 11 times, for U+FDFA.
  constexpr std::size_t max_growth = 32;
  std::string result(text);
  for (const Normalizer& step : steps) {
    result = step(result);
    if (result.size() > max_growth * (text.size() + 1)) {
      refuse("the tokenizer's normalizer makes this text over {} times longer", max_growth);
    }
  }
  return result;
}

}  // namespace spillway::tokenizing
