#include <algorithm>
#include <bitset>
#include <cstdint>

#include "base/error.h"
#include "tokenizer/stages/merger.h"
#include "tokenizer/stages/segmenters.h"
#include "tokenizer/unicode.h"

namespace spillway::tokenizing {
namespace {

// Merges a run of any length in bounded memory, with the result of merging it whole.
//
// Tokens are the encoding of their text exactly if each adjacent pair is the encoding of its own
// text. So each window is merged together with the last tokens before it, and if the first of those
// comes out unchanged, all earlier tokens stand. Otherwise the overlap doubles.
class WindowedMerger {
 public:
  WindowedMerger(const Merger::Rules& rules, std::vector<Token>& tokens)
      : rules_(rules), tokens_(tokens) {}

  void append(std::span<const Token> window) {
    std::size_t begin = letters_.size();
    letters_.insert(letters_.end(), window.begin(), window.end());
    for (std::size_t overlap = 2;; overlap *= 2) {
      Token reopened = Merger::none;
      for (std::size_t n = 0; n < overlap && !starts_.empty(); ++n) {
        begin = starts_.back();
        reopened = tokens_.back();
        starts_.pop_back();
        tokens_.pop_back();
      }
      merger_.merge(rules_, std::span(letters_).subspan(begin));
      if (merger_.first_token() == reopened || (begin == 0 && holds_start_)) break;
      if (begin == 0) refuse("the tokenizer's merges reach back over {} characters", max_reach);
    }
    merger_.for_each_token([&](Token token, std::int32_t start) {
      tokens_.push_back(token);
      starts_.push_back(static_cast<std::uint32_t>(begin + start));
    });
    if (letters_.size() > 2 * max_reach) drop_old_letters();
  }

 private:
  // Trained merges reach back a few tokens.
  static constexpr std::size_t max_reach = 8192;

  void drop_old_letters() {
    const auto kept = std::prev(std::ranges::upper_bound(starts_, letters_.size() - max_reach));
    const std::uint32_t dropped = *kept;
    starts_.erase(starts_.begin(), kept);
    for (std::uint32_t& start : starts_) start -= dropped;
    letters_.erase(letters_.begin(), letters_.begin() + dropped);
    holds_start_ = false;
  }

  const Merger::Rules& rules_;
  std::vector<Token>& tokens_;
  Merger merger_;
  std::vector<Token> letters_;
  std::vector<std::uint32_t> starts_;  // in `letters_`, of the last tokens
  bool holds_start_ = true;
};

class Bpe {
 public:
  Bpe(std::shared_ptr<const Vocabulary> vocabulary, std::size_t rule_count, BpeOptions options)
      : vocabulary_(std::move(vocabulary)), options_(std::move(options)), rules_(rule_count) {}

  void add_rule(Token left, Token right, Merger::Rule rule) {
    rules_.emplace(left, right, rule) = rule;
    seams_.set(seam(left, right));
  }

  void operator()(Word word, std::vector<Token>& tokens) const {
    if (options_.ignore_merges) {
      if (const auto whole = vocabulary_->find(word.text)) return tokens.push_back(*whole);
    }
    const std::size_t first = tokens.size();
    merge(word.text, tokens);
    if (options_.unused.empty()) return;
    const std::vector<Token> merged(tokens.begin() + first, tokens.end());
    tokens.resize(first);
    for (const Token token : merged) append_in_use(token, tokens);
  }

 private:
  static constexpr std::size_t window_size = 256;

  // The two bytes that meet when these tokens are joined.
  std::size_t seam(Token left, Token right) const {
    return static_cast<std::uint8_t>(vocabulary_->piece(left).back()) << 8 |
           static_cast<std::uint8_t>(vocabulary_->piece(right).front());
  }

  void merge(std::string_view text, std::vector<Token>& tokens) const {
    thread_local std::vector<Token> run;  // these two hold at most a window
    thread_local Merger merger;
    std::optional<WindowedMerger> long_run;
    const auto end_run = [&] {
      if (long_run) {
        long_run->append(run);
        long_run.reset();
      } else if (run.size() == 1) {
        tokens.push_back(run[0]);
      } else if (!run.empty()) {
        merger.merge(rules_, run);
        merger.for_each_token([&](Token token, std::int32_t) { tokens.push_back(token); });
      }
      run.clear();
    };
    run.clear();
    spell(text, [&](Token letter) {
      // No merge reaches across a seam that no rule has, so most words fall into short runs.
      if (!run.empty() && !seams_[seam(run.back(), letter)]) end_run();
      if (run.size() == window_size) {
        if (!long_run) long_run.emplace(rules_, tokens);
        long_run->append(run);
        run.clear();
      }
      run.push_back(letter);
    });
    end_run();
  }

  void spell(std::string_view text, const auto& take) const {
    bool after_unknown = false;
    for (std::size_t at = 0; at < text.size();) {
      const std::size_t start = at;
      next_char(text, at);
      const std::string_view letter = text.substr(start, at - start);
      const auto token = vocabulary_->find(letter);
      const bool in_bytes = !token && options_.byte_fallback && vocabulary_->has_bytes(letter);
      if (token) {
        take(*token);
      } else if (in_bytes) {
        for (const char byte : letter) take(vocabulary_->byte_token(byte));
      } else if (options_.unknown && !(after_unknown && options_.fuse_unknown)) {
        take(*options_.unknown);
      }
      after_unknown = !token && !in_bytes;
    }
  }

  // Undoes the last merge of an unused token, until only tokens in use are left.
  void append_in_use(Token token, std::vector<Token>& tokens) const {
    if (!std::ranges::binary_search(options_.unused, token)) return tokens.push_back(token);
    std::vector<Token> letters;
    spell(vocabulary_->piece(token), [&](Token letter) { letters.push_back(letter); });
    if (letters.size() < 2) return tokens.push_back(token);
    Merger merger;
    merger.merge(rules_, letters, 2);
    merger.for_each_token([&](Token part, std::int32_t) { append_in_use(part, tokens); });
  }

  std::shared_ptr<const Vocabulary> vocabulary_;
  BpeOptions options_;
  Merger::Rules rules_;
  std::bitset<1 << 16> seams_;
};

// Copies of a segmenter share its table.
Segmenter shared(Bpe bpe) {
  return [bpe = std::make_shared<const Bpe>(std::move(bpe))](
             Word word, std::vector<Token>& tokens) { (*bpe)(word, tokens); };
}

}  // namespace

Segmenter bpe(std::shared_ptr<const Vocabulary> vocabulary, const Pieces& merges,
              const BpeOptions& options) {
  const Vocabulary& pieces = *vocabulary;
  Bpe bpe(std::move(vocabulary), merges.size() / 2, options);
  std::string merged;
  for (std::int32_t rank = 0; rank < merges.size() / 2; ++rank) {
    const std::string_view left = merges[2 * rank];
    const std::string_view right = merges[2 * rank + 1];
    const Token first = pieces.require(left);
    const Token second = pieces.require(right);
    bpe.add_rule(first, second, {rank, pieces.require(merged.assign(left).append(right))});
  }
  return shared(std::move(bpe));
}

Segmenter bpe_by_rank(std::shared_ptr<const Vocabulary> vocabulary,
                      std::span<const std::int32_t> ranks, const BpeOptions& options) {
  struct Split {
    Token left, right, whole;
  };
  std::vector<Split> splits;
  for (Token id = 0; id < vocabulary->size(); ++id) {
    const std::string_view piece = vocabulary->piece(id);
    for (std::size_t cut = 1; ranks[id] >= 0 && cut < piece.size(); ++cut) {
      if (U8_IS_TRAIL(piece[cut])) continue;
      const auto left = vocabulary->find(piece.substr(0, cut));
      const auto right = left ? vocabulary->find(piece.substr(cut)) : std::nullopt;
      if (right) splits.push_back({*left, *right, id});
    }
  }
  Bpe bpe(std::move(vocabulary), splits.size(), options);
  for (const auto [left, right, whole] : splits) bpe.add_rule(left, right, {ranks[whole], whole});
  return shared(std::move(bpe));
}

}  // namespace spillway::tokenizing
