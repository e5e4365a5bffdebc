#include "tokenizer/languages.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unicode/locid.h>

#include "base/error.h"
#include "base/suggest.h"

namespace spillway::tokenizing {
namespace {

constexpr std::size_t longest_code = 32;

}  // namespace

std::string bare_language(std::string_view code) {
  // The canonical form also knows that NLLB's "arb" and "pes" are "ar" and "fa".
  const std::string start(code.substr(0, std::min(code.find_first_of("_-"), longest_code)));
  return icu::Locale::createCanonical(start.c_str()).getLanguage();
}

std::vector<std::string> Languages::codes() const {
  std::vector<std::string> codes;
  codes.reserve(tokens.size());
  for (const auto& entry : tokens) codes.push_back(entry.first);
  return codes;
}

Token Languages::token(std::string_view code) const {
  if (const auto found = tokens.find(code); found != tokens.end()) return found->second;
  if (tokens.empty()) refuse("this model has no language codes, so it cannot take `{}`", code);

  const std::vector<std::string> known = codes();
  const std::string language = bare_language(code);
  std::vector<std::string> likely;
  for (const std::string& candidate : known) {
    if (bare_language(candidate) == language) likely.push_back(candidate);
  }
  if (likely.empty()) {
    refuse("`{}` is not one of this model's {} language codes{}", code, known.size(),
           did_you_mean(code, known));
  }
  refuse("`{}` is not one of this model's {} language codes; did you mean `{}`?", code,
         known.size(), fmt::join(likely, "` or `"));
}

}  // namespace spillway::tokenizing
