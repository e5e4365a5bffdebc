#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace spillway {

// As for transformers' decode.
struct DecodeOptions {
  bool skip_special_tokens = true;
  std::optional<bool> clean_up_tokenization_spaces;  // unset is the tokenizer's own choice
  bool verbatim = false;  // changes no white space, other than as `drops_first_space` says
};

// Decodes an answer token by token, in constant time each. Every piece is valid UTF-8, and the
// pieces join to the text of the whole answer.
class TextStream {
 public:
  // `prompt` is what the answer continues, so that its first space survives; empty for a fresh
  // text.
  TextStream(const Tokenizer& tokenizer, std::span<const Token> prompt, DecodeOptions options = {});

  // The text that is now certain, perhaps none.
  std::string push(Token token);
  // Whatever was held back.
  std::string finish();

  // Whether the text would lose a space at the start of the next token.
  bool drops_first_space() const;

 private:
  friend class Tokenizer;

  std::string spell(Token token);
  std::string pass_on(bool at_end);
  std::string take_characters(bool at_end);
  std::string trim(std::string_view text);
  std::string tidy_punctuation(std::string text, bool at_end);

  const Tokenizer::Parts* parts_;
  DecodeOptions options_;
  bool at_start_;     // no token has given text yet
  bool drop_spaces_;  // and none has given more than white space

  // Held back, since what follows may change it.
  std::string unread_bytes_;
  std::string open_spaces_;
  std::vector<std::string> open_patterns_;  // one for each rule of tidy_punctuation
};

}  // namespace spillway
