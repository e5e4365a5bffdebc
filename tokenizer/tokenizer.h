#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"
#include "base/types.h"

namespace spillway {

struct EncodeOptions {
  bool add_special_tokens = true;
  std::string source_lang;  // for tokenizers with language codes; empty is the checkpoint's default
  std::string target_lang;  // matters only with TargetLanguagePlace::in_prompt
};

// As for transformers' apply_chat_template.
struct ChatOptions {
  const Json* variables = nullptr;  // an object of further variables for the template
  bool add_generation_prompt = true;
  bool continue_final_message = false;
};

// How a translation model is told which language to write.
enum class TargetLanguagePlace {
  forced_token,   // after the decoder's start token: M2M100, NLLB, mBART-50
  decoder_start,  // in place of it: mBART
  in_prompt,      // by `encode`: Marian
};

// The most text that one call encodes.
constexpr Bytes max_text_size = 16 * mib;

// A checkpoint's tokenizer, with the ids and text that transformers gives. Thread-safe.
class Tokenizer {
 public:
  // Null if the folder holds no tokenizer files.
  static std::unique_ptr<Tokenizer> load(const std::filesystem::path& folder);
  ~Tokenizer();

  // Refuses text that is not UTF-8.
  std::vector<Token> encode(std::string_view text, const EncodeOptions& options = {}) const;

  // Renders the chat template and encodes it with at most one BOS. Refuses if the checkpoint has
  // no template, or the template rejects the messages or would drop one.
  std::vector<Token> encode_chat(const Json& messages, const ChatOptions& options = {}) const;

  // Whether the checkpoint's chat template ends an assistant's turn with one of these tokens.
  bool chat_turn_ends_with(std::span<const Token> tokens) const;

  // Valid UTF-8. Ids without a token give no text.
  std::string decode(std::span<const Token> tokens, bool skip_special_tokens = true) const;

  // The bytes that one token stands for in running text, special tokens included.
  std::string token_bytes(Token token) const;

  std::optional<Token> bos_token() const;
  std::optional<Token> eos_token() const;
  // The token that stands for text outside the vocabulary. Byte-level vocabularies need none.
  std::optional<Token> unknown_token() const { return unknown_; }

  // A special token as it is typed in a text; empty for any other token.
  std::string_view special_text(Token token) const;

  // The language codes, empty for most models. `language_token` refuses others with suggestions.
  std::vector<std::string> languages() const;
  Token language_token(std::string_view code) const;
  TargetLanguagePlace target_language_place() const;

  // The source and target language that a Marian checkpoint names; none for other families.
  std::optional<std::pair<std::string, std::string>> language_pair() const;

 private:
  friend class TextStream;
  struct Parts;
  Tokenizer(std::unique_ptr<Parts> parts, std::optional<Token> unknown);
  std::unique_ptr<Parts> parts_;
  std::optional<Token> unknown_;
};

}  // namespace spillway
