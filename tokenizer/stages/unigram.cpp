#include <algorithm>
#include <cstdint>

#include "base/error.h"
#include "tokenizer/stages/segmenters.h"
#include "tokenizer/stages/trie.h"
#include "tokenizer/unicode.h"

namespace spillway::tokenizing {
namespace {

class Unigram {
 public:
  Unigram(std::shared_ptr<const Vocabulary> vocabulary, std::vector<double> scores,
          const UnigramOptions& options)
      : vocabulary_(std::move(vocabulary)),
        scores_(std::move(scores)),
        options_(options),
        pieces_(3 * scores_.size()) {
    if (scores_.empty() || std::ssize(scores_) != vocabulary_->size()) {
      refuse("a Unigram model needs one score for each piece");
    }
    constexpr double unknown_penalty = 10;  // sentencepiece's
    unknown_score_ = std::ranges::min(scores_) - unknown_penalty;
    for (Token id = 0; id < vocabulary_->size(); ++id) pieces_.insert(vocabulary_->piece(id), id);
  }

  void operator()(Word word, std::vector<Token>& tokens) const {
    const std::vector<Path> best = best_paths(word.text);
    const std::size_t first = tokens.size();
    for (std::size_t end = word.text.size(); end > 0;) {
      std::size_t start = best[end].start;
      if (best[end].last == unknown) {
        while (start > 0 && best[start].last == unknown) start = best[start].start;
        const std::size_t before = tokens.size();
        spell_unknown(word.text.substr(start, end - start), tokens);
        std::reverse(tokens.begin() + before, tokens.end());
      } else {
        tokens.push_back(best[end].last);
      }
      end = start;
    }
    std::reverse(tokens.begin() + first, tokens.end());
  }

 private:
  static constexpr Token unknown = -1;

  // The best way to reach a byte of the word.
  struct Path {
    double score = 0;
    std::int32_t start = -1;  // of its last piece
    Token last = unknown;
  };

  std::vector<Path> best_paths(std::string_view text) const {
    std::vector<Path> best(text.size() + 1);
    for (std::size_t start = 0, next = 0; start < text.size(); start = next) {
      next_char(text, next);
      const auto offer = [&](std::size_t end, Token piece, double score) {
        score += best[start].score;
        if (best[end].start >= 0 && score <= best[end].score) return;
        best[end] = {score, static_cast<std::int32_t>(start), piece};
      };
      bool known = false;
      pieces_.for_each_prefix(text.substr(start), [&](std::size_t length, Token piece) {
        offer(start + length, piece == options_.unknown ? unknown : piece, scores_[piece]);
        known |= start + length == next;
      });
      if (!known) offer(next, unknown, unknown_score_);
    }
    return best;
  }

  void spell_unknown(std::string_view text, std::vector<Token>& tokens) const {
    if (const auto piece = vocabulary_->find(text)) return tokens.push_back(*piece);
    if (options_.byte_fallback && vocabulary_->spell_bytes(text, tokens)) return;
    if (!options_.unknown) refuse("the text holds a character that the tokenizer has no token for");
    tokens.push_back(*options_.unknown);
  }

  std::shared_ptr<const Vocabulary> vocabulary_;
  std::vector<double> scores_;
  UnigramOptions options_;
  Trie pieces_;
  double unknown_score_ = 0;
};

}  // namespace

Segmenter unigram(std::shared_ptr<const Vocabulary> vocabulary, std::vector<double> scores,
                  const UnigramOptions& options) {
  return Unigram(std::move(vocabulary), std::move(scores), options);
}

}  // namespace spillway::tokenizing
