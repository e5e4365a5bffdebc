#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tokenizer/stages/pre_tokenizers.h"
#include "tokenizer/stages/vocabulary.h"

namespace spillway::tokenizing {

// Appends the tokens of one word.
using Segmenter = std::function<void(Word, std::vector<Token>&)>;

using Merge = std::pair<std::string, std::string>;

struct BpeOptions {
  std::optional<Token> unknown;  // without one, unknown characters are dropped
  bool fuse_unknown = false;
  bool byte_fallback = false;
  bool ignore_merges = false;  // a word that is a piece is taken whole
};

// Byte-pair encoding; earlier merges bind tighter.
Segmenter bpe(std::shared_ptr<const Vocabulary> vocabulary, std::span<const Merge> merges,
              const BpeOptions& options);

struct UnigramOptions {
  std::optional<Token> unknown;  // without one, unknown characters are refused
  bool byte_fallback = false;
};

// The segmentation whose pieces have the highest sum of scores.
Segmenter unigram(std::shared_ptr<const Vocabulary> vocabulary, std::vector<double> scores,
                  const UnigramOptions& options);

// A sentencepiece model of either type. It normalises and splits text by itself.
class SentencePiece {
 public:
  explicit SentencePiece(std::string_view bytes);

  std::vector<std::string> pieces() const;

  // Ids come from looking each piece up in `vocabulary`, since families renumber them. With
  // `Prefix::first`, text that follows an added token gets no space put before it.
  Segmenter segmenter(std::shared_ptr<const Vocabulary> vocabulary, Token unknown,
                      Prefix prefix = Prefix::always) const;

 private:
  class Model;
  std::shared_ptr<Model> model_;
};

}  // namespace spillway::tokenizing
