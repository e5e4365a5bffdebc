#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "tokenizer/stages/pre_tokenizers.h"
#include "tokenizer/stages/vocabulary.h"

namespace spillway::tokenizing {

// Appends the tokens of one word.
using Segmenter = std::function<void(Word, std::vector<Token>&)>;

struct BpeOptions {
  std::optional<Token> unknown;  // without one, unknown characters are dropped
  bool fuse_unknown = false;
  bool byte_fallback = false;
  bool ignore_merges = false;  // a word that is a piece is taken whole
  std::vector<Token> unused;   // sorted; these take part in merges, but are split again at the end
};

// Byte-pair encoding. `merges` holds the left and then the right piece of each merge, and earlier
// merges bind tighter.
Segmenter bpe(std::shared_ptr<const Vocabulary> vocabulary, const Pieces& merges,
              const BpeOptions& options);

// The same without a list of merges, as in sentencepiece and tiktoken: any two pieces that spell a
// third may merge, at the rank of the third. A piece of negative rank is never made.
Segmenter bpe_by_rank(std::shared_ptr<const Vocabulary> vocabulary,
                      std::span<const std::int32_t> ranks, const BpeOptions& options);

struct UnigramOptions {
  std::optional<Token> unknown;  // without one, unknown characters are refused
  bool byte_fallback = false;
  bool float_sums = false;  // as sentencepiece adds scores; its rounding decides ties
  Segmenter spell_unknown;  // if given, it takes each run of unknown characters
};

// The segmentation whose pieces have the highest sum of scores.
Segmenter unigram(std::shared_ptr<const Vocabulary> vocabulary, std::span<const double> scores,
                  const UnigramOptions& options);

}  // namespace spillway::tokenizing
