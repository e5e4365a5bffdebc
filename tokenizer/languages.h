#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace spillway::tokenizing {

// The language codes of a translation model.
struct Languages {
  enum class SourcePlace { none, first, last };

  std::map<std::string, Token, std::less<>> tokens;
  std::string default_source;
  std::optional<std::pair<std::string, std::string>> trained_pair;
  SourcePlace source_place = SourcePlace::none;
  TargetLanguagePlace target_place = TargetLanguagePlace::forced_token;

  std::vector<std::string> codes() const;

  // Refuses an unknown code, suggesting this model's spelling of it.
  Token token(std::string_view code) const;
};

// "fr" for "fr", "FR", "fra", "fra_Latn", "fr_XX" and "fr-CA".
std::string bare_language(std::string_view code);

}  // namespace spillway::tokenizing
