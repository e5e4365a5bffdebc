#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tokenizer/stages/added_tokens.h"
#include "tokenizer/stages/normalizers.h"
#include "tokenizer/stages/pre_tokenizers.h"
#include "tokenizer/stages/segmenters.h"
#include "tokenizer/stages/vocabulary.h"

namespace spillway::tokenizing {

// How pieces turn back into text.
struct Spelling {
  // What the ends of a whole text lose, to undo the space that encoding put before it.
  enum class Trim { nothing, one_space, first_token_marks, all_spaces };

  bool byte_level = false;
  std::string space_mark;
  bool byte_fallback = false;  // <0xNN> is that byte
  Trim trim = Trim::nothing;
  bool tidy_punctuation = false;  // transformers' clean_up_tokenization_spaces
};

// CodeLlama's fill-in-the-middle prompt: `mark` in a text stands for what the model is to write.
struct Infilling {
  std::string mark;  // empty for other tokenizers
  std::optional<Token> prefix;
  std::optional<Token> suffix;
  std::optional<Token> middle;
};

// A tokenizer as data, whichever files it came from. Text passes through in the order given here.
struct Pipeline {
  AddedTokens added;
  std::vector<Normalizer> normalizers;
  PreTokenizer pre_tokenizer = in_turn({});
  Segmenter segmenter;
  std::vector<Token> prefix;  // the special tokens around the text
  std::vector<Token> suffix;
  Infilling infilling;

  std::shared_ptr<const Vocabulary> vocabulary;
  Spelling spelling;
};

}  // namespace spillway::tokenizing
