#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tokenizer/stages/segmenters.h"

namespace spillway::tokenizing {

// What a sentencepiece model file holds.
struct SentencePiece {
  // With the numbers that the file gives them.
  enum class Type { normal = 1, unknown, control, user_defined, unused, byte };

  Pieces pieces;
  std::vector<float> scores;
  std::vector<Type> types;

  bool is_bpe = false;  // or else unigram
  bool byte_fallback = false;

  std::string character_rules;
  bool add_dummy_prefix = true;
  bool remove_extra_whitespaces = true;
  bool escape_whitespaces = true;
  bool whitespace_as_suffix = false;
};

// Normalises and segments text as the sentencepiece library does. Ids come from looking each piece
// up in `vocabulary`, since families renumber them. With `Prefix::first`, text that follows an
// added token gets no space put before it.
Segmenter sentence_piece(const SentencePiece& model, std::shared_ptr<const Vocabulary> vocabulary,
                         Token unknown, Prefix prefix);

}  // namespace spillway::tokenizing
