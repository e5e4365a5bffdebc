#include "tokenizer/stages/normalizers.h"

#include <unicode/bytestream.h>
#include <unicode/normalizer2.h>

#include "base/error.h"
#include "tokenizer/stages/growth.h"
#include "tokenizer/stages/pre_tokenizers.h"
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

// Takes ICU's output, which must not be interrupted by an exception.
struct Sink : icu::ByteSink {
  explicit Sink(std::size_t size) : text(size) {}

  void Append(const char* bytes, int32_t size) override {
    overflowed |= !text.has_room_for(size);
    if (!overflowed) text.append({bytes, static_cast<std::size_t>(size)});
  }

  NormalizedText text;
  bool overflowed = false;
};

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
    Sink sink(text.size());
    UErrorCode status = U_ZERO_ERROR;
    normalizer->normalizeUTF8(0, text, sink, nullptr, status);
    check_icu(status);
    if (sink.overflowed) refuse_growth();
    return sink.text.take();
  };
}

Normalizer replace(Regex pattern, std::string replacement) {
  return
      [pattern = std::move(pattern), replacement = std::move(replacement)](std::string_view text) {
        // A space's mark is three bytes, but no more work for later stages than the space.
        NormalizedText result(text.size() * (replacement == space_mark ? space_mark.size() : 1));
        std::size_t done = 0;
        while (const auto match = pattern.find(text, done)) {
          result.append(text.substr(done, match->begin - done));
          result.append(replacement);
          done = match->end;
        }
        result.append(text.substr(done));
        return result.take();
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
  if (steps.empty()) return std::string(text);
  std::string result = steps.front()(text);
  for (const Normalizer& step : steps.subspan(1)) {
    result = step(result);
    if (result.size() > space_mark.size() * max_grown_size(text.size())) refuse_growth();
  }
  return result;
}

}  // namespace spillway::tokenizing
