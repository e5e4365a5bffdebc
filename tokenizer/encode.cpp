#include "base/error.h"
#include "base/size.h"
#include "tokenizer/parts.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/unicode.h"

namespace spillway {

using namespace tokenizing;

void Tokenizer::Parts::encode(std::string_view text, std::vector<Token>& tokens) const {
  if (std::ssize(text) > max_text_size) {
    refuse("the text is longer than the limit of {}", format_size(max_text_size));
  }
  require_utf8(text, "the text");
  const WordSink segment = [&](Word word) { pipeline.segmenter(word, tokens); };
  const WordSink cut_into_words = [&](Word part) { pipeline.pre_tokenizer(part, segment); };
  in_raw_text.split({text, true}, tokens, [&](Word part) {
    const std::string normalized = normalize(pipeline.normalizers, part.text);
    in_normalized_text.split({normalized, part.opens_text}, tokens, cut_into_words);
  });
}

std::vector<Token> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  const Pipeline& pipeline = parts_->pipeline;
  const Languages& languages = parts_->languages;
  std::vector<Token> tokens;
  if (!options.add_special_tokens) {
    parts_->encode(text, tokens);
    return tokens;
  }

  const auto add_source_language = [&](Languages::SourcePlace here) {
    if (languages.source_place != here) return;
    const std::string& code = options.source_lang;
    tokens.push_back(languages.token(code.empty() ? languages.default_source : code));
  };
  tokens = pipeline.prefix;
  add_source_language(Languages::SourcePlace::first);
  if (languages.target_place == TargetLanguagePlace::in_prompt && !languages.tokens.empty() &&
      !options.target_lang.empty()) {
    tokens.push_back(languages.token(options.target_lang));
  }
  parts_->encode(text, tokens);
  tokens.insert(tokens.end(), pipeline.suffix.begin(), pipeline.suffix.end());
  add_source_language(Languages::SourcePlace::last);
  return tokens;
}

}  // namespace spillway
