#include "tokenizer/tokenizer.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "tokenizer/parts.h"
#include "tokenizer/text_stream.h"
#include "tokenizer/unicode.h"

namespace spillway {

using namespace tokenizing;

namespace {

bool has_tokenizer_files(const std::filesystem::path& folder) {
  const auto names = {"tokenizer.json", "vocab.json", "tokenizer.model",        "spiece.model",
                      "merges.txt",     "source.spm", "sentencepiece.bpe.model"};
  return std::ranges::any_of(names, [&](const char* name) { return exists(folder / name); });
}

// The byte that a piece such as <0x0A> stands for.
std::optional<char> fallback_byte(std::string_view piece) {
  if (piece.size() != 6 || !piece.starts_with("<0x") || !piece.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&piece[3], &piece[5], byte, 16).ptr != &piece[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace

Tokenizer::Parts::Parts(Recipe recipe)
    : bos(recipe.named("bos_token")),
      eos(recipe.named("eos_token")),
      chat(recipe.settings),
      languages(std::move(recipe.languages)),
      pipeline(std::move(recipe.pipeline)) {
  for (const auto& [id, token] : pipeline.added) {
    if (token.normalized) {
      in_normalized_text.add(normalize(pipeline.normalizers, token.text), id, token);
    } else {
      in_raw_text.add(token.text, id, token);
    }
  }
}

bool Tokenizer::Parts::is_special(Token token) const {
  const auto added = pipeline.added.find(token);
  return added != pipeline.added.end() && added->second.special;
}

std::string Tokenizer::Parts::bytes(Token token, std::string_view space) const {
  const auto added = pipeline.added.find(token);
  const std::string_view piece =
      added != pipeline.added.end() ? added->second.text : pipeline.vocabulary->piece(token);
  if (pipeline.spelling.byte_level) return byte_level_bytes(piece);
  if (pipeline.spelling.byte_fallback) {
    if (const auto byte = fallback_byte(piece)) return {*byte};
  }
  return replace_all(piece, pipeline.spelling.space_mark, space);
}

Tokenizer::Tokenizer(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
Tokenizer::~Tokenizer() = default;

std::unique_ptr<Tokenizer> Tokenizer::load(const std::filesystem::path& folder) {
  if (!has_tokenizer_files(folder)) return nullptr;
  try {
    Recipe recipe(folder);
    apply_family(recipe);
    return std::unique_ptr<Tokenizer>(new Tokenizer(std::make_unique<Parts>(std::move(recipe))));
  } catch (const Refusal& refusal) {
    refuse("cannot use the tokenizer in {}: {}", folder.string(), refusal.what());
  }
}

std::vector<Token> Tokenizer::encode_chat(const Json& messages) const {
  return encode(parts_->chat.render(messages),
                {.add_special_tokens = !parts_->chat.writes_special_tokens()});
}

std::string Tokenizer::decode(std::span<const Token> tokens, bool skip_special_tokens) const {
  TextStream stream(*this, {});
  stream.skip_special_tokens_ = skip_special_tokens;
  for (const Token token : tokens) stream.unread_bytes_ += stream.spell(token);
  return stream.finish();
}

std::string Tokenizer::token_bytes(Token token) const { return parts_->bytes(token); }

std::optional<Token> Tokenizer::bos_token() const { return parts_->bos; }
std::optional<Token> Tokenizer::eos_token() const { return parts_->eos; }

std::vector<std::string> Tokenizer::languages() const { return parts_->languages.codes(); }

Token Tokenizer::language_token(std::string_view code) const {
  return parts_->languages.token(code);
}

std::optional<std::pair<std::string, std::string>> Tokenizer::language_pair() const {
  return parts_->languages.trained_pair;
}

TargetLanguagePlace Tokenizer::target_language_place() const {
  return parts_->languages.target_place;
}

}  // namespace spillway
