#include <algorithm>

#include "base/error.h"
#include "base/size.h"
#include "tokenizer/parts.h"
#include "tokenizer/stages/growth.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/unicode.h"

namespace spillway {

using namespace tokenizing;

namespace {

// Room for all the tokens that a text may become, since a vector that grows holds three times its
// contents for a moment. Pages that are never written take no memory.
std::vector<Token> room_for_tokens(std::string_view text) {
  constexpr std::size_t special_tokens = 16;
  std::vector<Token> tokens;
  tokens.reserve(text.size() + text.size() / 4 + std::min(text.size(), 2 * growth_allowance) +
                 special_tokens);
  return tokens;
}

}  // namespace

void Tokenizer::Parts::encode_plain(Word text, std::vector<Token>& tokens) const {
  const WordSink segment = [&](Word word) { pipeline.segmenter(word, tokens); };
  const WordSink cut_into_words = [&](Word part) { pipeline.pre_tokenizer(part, segment); };
  const std::size_t first = tokens.size();
  in_raw_text.split(text, tokens, [&](Word part) {
    const std::size_t read = part.text.data() + part.text.size() - text.text.data();
    std::string normalized;
    if (!pipeline.normalizers.empty()) {
      part.text = normalized = normalize(pipeline.normalizers, part.text);
    }
    in_normalized_text.split(part, tokens, cut_into_words);
    // Each part has its own limit, and many short ones must not add up to more.
    if (tokens.size() - first > max_grown_size(read)) refuse_growth();
  });
}

void Tokenizer::Parts::encode(std::string_view text, std::vector<Token>& tokens) const {
  const Infilling& infilling = pipeline.infilling;
  const std::size_t at = infilling.mark.empty() ? text.npos : text.find(infilling.mark);
  if (at == text.npos) return encode_plain({text, true}, tokens);

  const std::string_view before = text.substr(0, at);
  const std::string_view after = text.substr(at + infilling.mark.size());
  if (after.find(infilling.mark) != text.npos) {
    refuse("the text holds {} more than once, but the model fills only one gap", infilling.mark);
  }
  if (after.empty()) return encode_plain({before, true}, tokens);
  if (!infilling.prefix || !infilling.suffix || !infilling.middle) {
    refuse("the text holds {}, but this model has no tokens for infilling", infilling.mark);
  }
  // As in transformers, each side starts with one space.
  tokens.push_back(*infilling.prefix);
  encode_plain({std::string(" ").append(before), false}, tokens);
  tokens.push_back(*infilling.suffix);
  encode_plain({after, !after.starts_with(' ')}, tokens);
  tokens.push_back(*infilling.middle);
}

std::vector<Token> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  if (std::ssize(text) > max_text_size) {
    refuse("the text is longer than the limit of {}", format_size(max_text_size));
  }
  require_utf8(text, "the text");
  const Pipeline& pipeline = parts_->pipeline;
  const Languages& languages = parts_->languages;
  std::vector<Token> tokens = room_for_tokens(text);

  const auto add_source_language = [&](Languages::SourcePlace here) {
    if (languages.source_place != here) return;
    const std::string& code = options.source_lang;
    tokens.push_back(languages.token(code.empty() ? languages.default_source : code));
  };
  if (options.add_special_tokens) {
    tokens.assign(pipeline.prefix.begin(), pipeline.prefix.end());
    add_source_language(Languages::SourcePlace::first);
    if (languages.target_place == TargetLanguagePlace::in_prompt && !languages.tokens.empty() &&
        !options.target_lang.empty()) {
      tokens.push_back(languages.token(options.target_lang));
    }
  }
  parts_->encode(text, tokens);
  if (options.add_special_tokens) {
    tokens.insert(tokens.end(), pipeline.suffix.begin(), pipeline.suffix.end());
    add_source_language(Languages::SourcePlace::last);
  }
  tokens.shrink_to_fit();
  return tokens;
}

}  // namespace spillway
