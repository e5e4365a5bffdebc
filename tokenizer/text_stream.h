#pragma once

#include <span>
#include <string>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace spillway {

// Decodes an answer token by token, in constant time each. Every piece is valid UTF-8, and the
// pieces join to the text of the whole answer.
class TextStream {
 public:
  // `prompt` is what the answer continues, so that its first space survives; empty for a fresh
  // text.
  TextStream(const Tokenizer& tokenizer, std::span<const Token> prompt);

  // The text that is now certain, perhaps none.
  std::string push(Token token);
  // Whatever was held back.
  std::string finish();

 private:
  const Tokenizer* tokenizer_;
  std::vector<Token> recent_;
  std::size_t emitted_ = 0;
};

}  // namespace spillway
