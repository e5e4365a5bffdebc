#pragma once

#include <optional>
#include <string>

#include "tokenizer/chat.h"
#include "tokenizer/files/recipe.h"
#include "tokenizer/tokenizer.h"

namespace spillway {

struct Tokenizer::Parts {
  explicit Parts(tokenizing::Recipe recipe);

  // These append the tokens of valid UTF-8, without special tokens around them. The second does
  // not look for an infilling mark.
  void encode(std::string_view text, std::vector<Token>& tokens) const;
  void encode_plain(tokenizing::Word text, std::vector<Token>& tokens) const;

  bool is_special(Token token) const;

  // A token's bytes, with `space` for each of its space marks.
  std::string bytes(Token token, std::string_view space = " ") const;

  std::optional<Token> bos;
  std::optional<Token> eos;
  tokenizing::ChatFormat chat;
  tokenizing::Languages languages;
  tokenizing::Pipeline pipeline;
  tokenizing::AddedTokenFinder in_raw_text;
  tokenizing::AddedTokenFinder in_normalized_text;
};

}  // namespace spillway
