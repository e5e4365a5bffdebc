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
  const auto names = {"tokenizer.json", "vocab.json", "tokenizer.model",         "spiece.model",
                      "merges.txt",     "source.spm", "sentencepiece.bpe.model", "tekken.json"};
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

Tokenizer::Tokenizer(std::unique_ptr<Parts> parts, std::optional<Token> unknown)
    : parts_(std::move(parts)), unknown_(unknown) {}
Tokenizer::~Tokenizer() = default;

std::unique_ptr<Tokenizer> Tokenizer::load(const std::filesystem::path& folder) {
  if (!has_tokenizer_files(folder)) return nullptr;
  try {
    Recipe recipe(folder);
    apply_family(recipe);
    const auto unknown =
        recipe.pipeline.spelling.byte_level ? std::nullopt : recipe.named("unk_token");
    return std::unique_ptr<Tokenizer>(
        new Tokenizer(std::make_unique<Parts>(std::move(recipe)), unknown));
  } catch (const Refusal& refusal) {
    refuse("cannot use the tokenizer in {}: {}", folder.string(), refusal.what());
  }
}

std::vector<Token> Tokenizer::encode_chat(const Json& messages, const ChatOptions& options) const {
  return encode(parts_->chat.render(messages, options),
                {.add_special_tokens = !parts_->chat.writes_special_tokens()});
}

bool Tokenizer::chat_turn_ends_with(std::span<const Token> tokens) const {
  const auto ending = encode(parts_->chat.turn_ending(), {.add_special_tokens = false});
  return std::ranges::find_first_of(ending, tokens) != ending.end();
}

std::string Tokenizer::decode(std::span<const Token> tokens, bool skip_special_tokens) const {
  TextStream stream(*this, {}, {.skip_special_tokens = skip_special_tokens});
  for (const Token token : tokens) stream.unread_bytes_ += stream.spell(token);
  return stream.finish();
}

std::string Tokenizer::token_bytes(Token token) const { return parts_->bytes(token); }

std::optional<Token> Tokenizer::bos_token() const { return parts_->bos; }
std::optional<Token> Tokenizer::eos_token() const { return parts_->eos; }

std::string_view Tokenizer::special_text(Token token) const {
  if (!parts_->is_special(token)) return {};
  return parts_->pipeline.added.at(token).text;
}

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
