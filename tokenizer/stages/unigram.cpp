#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <utility>

#include "base/error.h"
#include "tokenizer/stages/segmenters.h"
#include "tokenizer/stages/trie.h"
#include "tokenizer/unicode.h"

namespace spillway::tokenizing {
namespace {

class Unigram {
 public:
  Unigram(std::shared_ptr<const Vocabulary> vocabulary, std::span<const double> scores,
          UnigramOptions options)
      : vocabulary_(std::move(vocabulary)),
        options_(std::move(options)),
        pieces_(7 * scores.size() / 2) {
    if (scores.empty() || std::ssize(scores) != vocabulary_->size()) {
      refuse("a Unigram model needs one score for each piece");
    }
    constexpr double unknown_penalty = 10;  // sentencepiece's
    unknown_score_ = rounded(std::ranges::min(scores) - unknown_penalty);
    entries_.reserve(scores.size());
    for (Token id = 0; id < vocabulary_->size(); ++id) {
      const std::string_view piece = vocabulary_->piece(id);
      pieces_.insert(piece, id);
      entries_.push_back({scores[id], static_cast<std::uint32_t>(piece.size()),
                          static_cast<std::uint32_t>(count_chars(piece))});
      max_piece_size_ = std::max(max_piece_size_, piece.size());
    }
  }

  // The Viterbi algorithm. It keeps scores only as far ahead as a piece can reach, and the pieces
  // behind it only since a point that every path goes through.
  void operator()(Word word, std::vector<Token>& tokens) const {
    const std::string_view text = word.text;
    // A ring. Each path is reset when it is reached, so a finished word leaves it empty for the
    // next.
    thread_local std::vector<Path> empty_ring;
    std::vector<Path> ahead = std::exchange(empty_ring, {});
    if (ahead.size() <= max_piece_size_) ahead.resize(std::bit_ceil(max_piece_size_ + 1));
    const std::size_t mask = ahead.size() - 1;
    // For each character, the last piece of the best path to its end.
    thread_local std::vector<Token> of_short_word;
    std::vector<Token> of_long_word;
    std::vector<Token>& last = text.size() <= usual_backlog ? of_short_word : of_long_word;
    last.clear();
    last.reserve(usual_backlog);
    double score = 0;
    for (std::size_t start = 0, next = 0, reach = 0; start < text.size(); start = next) {
      next_char(text, next);
      const auto offer = [&](std::size_t end, Token piece, double piece_score) {
        const double sum = rounded(score + piece_score);
        Path& path = ahead[end & mask];
        if (path.last == unreached || sum > path.score) path = {sum, piece};
        reach = std::max(reach, end);
      };
      bool known = false;
      pieces_.for_each_prefix(text.substr(start), [&](std::size_t length, Token piece) {
        offer(start + length, piece, entries_[piece].score);
        known |= start + length == next;
      });
      if (!known) offer(next, unknown, unknown_score_);

      const Path best = std::exchange(ahead[next & mask], {});
      last.push_back(best.last);
      score = best.score;
      if (options_.float_sums && std::abs(score) > max_float_sum) {
        for (Path& path : ahead) path.score = rounded(path.score - score);
        score = 0;
      }
      const bool settled = reach == next && !is_unknown(best.last);
      if (next == text.size() || (last.size() >= usual_backlog / 2 && settled)) {
        append_path(text.substr(0, next), last, tokens);
        last.clear();
      } else if (last.size() == last.capacity()) {
        last.reserve(last.size() + count_chars(text.substr(next)));
      }
    }
    empty_ring = std::move(ahead);
  }

 private:
  static constexpr Token unknown = -1;
  static constexpr Token unreached = -2;
  static constexpr std::size_t usual_backlog = 256;
  static constexpr double max_float_sum = 1e5;  // past this, sentencepiece counts from zero again

  struct Entry {
    double score;
    std::uint32_t bytes;
    std::uint32_t characters;
  };

  // The best way so far to reach a byte of the word.
  struct Path {
    double score = 0;
    Token last = unreached;
  };

  double rounded(double sum) const { return options_.float_sums ? static_cast<float>(sum) : sum; }
  bool is_unknown(Token piece) const { return piece == unknown || piece == options_.unknown; }

  // Follows `last` back from the end of `text`.
  void append_path(std::string_view text, std::span<const Token> last,
                   std::vector<Token>& tokens) const {
    std::size_t at = text.size();
    const auto step_back = [&] {
      const Token piece = last.back();
      if (piece == unknown) {
        previous_char(text, at);
      } else {
        at -= entries_[piece].bytes;
      }
      last = last.first(last.size() - (piece == unknown ? 1 : entries_[piece].characters));
    };
    const std::size_t first = tokens.size();
    while (!last.empty()) {
      if (!is_unknown(last.back())) {
        tokens.push_back(last.back());
        step_back();
        continue;
      }
      const std::size_t end = at;
      const std::size_t before = tokens.size();
      while (!last.empty() && is_unknown(last.back())) step_back();
      spell_unknown(text.substr(at, end - at), tokens);
      std::reverse(tokens.begin() + before, tokens.end());
    }
    std::reverse(tokens.begin() + first, tokens.end());
  }

  void spell_unknown(std::string_view text, std::vector<Token>& tokens) const {
    if (options_.spell_unknown) return options_.spell_unknown({text}, tokens);
    if (const auto piece = vocabulary_->find(text)) return tokens.push_back(*piece);
    if (options_.byte_fallback && vocabulary_->has_bytes(text)) {
      for (const char byte : text) tokens.push_back(vocabulary_->byte_token(byte));
      return;
    }
    if (!options_.unknown) refuse("the text holds a character that the tokenizer has no token for");
    tokens.push_back(*options_.unknown);
  }

  std::shared_ptr<const Vocabulary> vocabulary_;
  std::vector<Entry> entries_;  // by id
  UnigramOptions options_;
  Trie pieces_;
  double unknown_score_ = 0;
  std::size_t max_piece_size_ = U8_MAX_LENGTH;
};

}  // namespace

Segmenter unigram(std::shared_ptr<const Vocabulary> vocabulary, std::span<const double> scores,
                  const UnigramOptions& options) {
  return Unigram(std::move(vocabulary), scores, options);
}

}  // namespace spillway::tokenizing
