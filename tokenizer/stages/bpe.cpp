#include <algorithm>
#include <bitset>
#include <cstdint>

#include "tokenizer/stages/pair_map.h"
#include "tokenizer/stages/segmenters.h"
#include "tokenizer/unicode.h"

namespace spillway::tokenizing {
namespace {

constexpr std::int32_t none = -1;

struct Rule {
  std::int32_t rank = none;
  Token merged = none;
};

// Applies rules to a run of tokens, lowest rank first and leftmost first within a rank.
class Merger {
 public:
  void merge(const PairMap<Rule>& rules, std::span<const Token> run, std::vector<Token>& tokens) {
    const auto size = static_cast<std::int32_t>(run.size());
    symbols_.clear();
    for (std::int32_t at = 0; at < size; ++at) {
      symbols_.push_back({run[at], at - 1, at + 1 < size ? at + 1 : none});
    }
    for (std::int32_t at = 0; at < size; ++at) propose(rules, at);

    while (!queue_.empty()) {
      std::ranges::pop_heap(queue_, std::greater());
      const auto rank = static_cast<std::int32_t>(queue_.back() >> 32);
      const auto at = static_cast<std::int32_t>(queue_.back());
      queue_.pop_back();
      if (symbols_[at].rule.rank == rank) join(rules, at);  // else a neighbour has changed since
    }
    for (std::int32_t at = 0; at != none; at = symbols_[at].next) {
      tokens.push_back(symbols_[at].token);
    }
  }

 private:
  struct Symbol {
    Token token;
    std::int32_t previous;
    std::int32_t next;
    Rule rule;  // for this symbol and the next
  };

  void propose(const PairMap<Rule>& rules, std::int32_t at) {
    Symbol& symbol = symbols_[at];
    const Rule* rule =
        symbol.next == none ? nullptr : rules.find(symbol.token, symbols_[symbol.next].token);
    symbol.rule = rule ? *rule : Rule();
    if (!rule) return;
    queue_.push_back(std::int64_t{rule->rank} << 32 | at);
    std::ranges::push_heap(queue_, std::greater());
  }

  void join(const PairMap<Rule>& rules, std::int32_t at) {
    Symbol& left = symbols_[at];
    Symbol& right = symbols_[left.next];
    left.token = left.rule.merged;
    left.next = right.next;
    right.rule = {};
    if (left.next != none) symbols_[left.next].previous = at;
    if (left.previous != none) propose(rules, left.previous);
    propose(rules, at);
  }

  std::vector<Symbol> symbols_;
  std::vector<std::int64_t> queue_;  // rank, then position
};

class Bpe {
 public:
  Bpe(std::shared_ptr<const Vocabulary> vocabulary, std::span<const Merge> merges,
      const BpeOptions& options)
      : vocabulary_(std::move(vocabulary)), options_(options), rules_(merges.size()) {
    std::int32_t rank = 0;
    std::string merged;
    for (const auto& [left, right] : merges) {
      const Token first = vocabulary_->require(left);
      const Token second = vocabulary_->require(right);
      const Rule rule{rank++, vocabulary_->require(merged.assign(left).append(right))};
      rules_.emplace(first, second, rule) = rule;
      seams_.set(seam(first, second));
    }
  }

  void operator()(Word word, std::vector<Token>& tokens) const {
    if (options_.ignore_merges) {
      if (const auto whole = vocabulary_->find(word.text)) return tokens.push_back(*whole);
    }
    thread_local std::vector<Token> letters;
    thread_local Merger merger;
    spell(word.text, letters);
    // No merge reaches across a seam that no rule has, so a long word falls into short runs.
    for (std::size_t begin = 0, end = 1; begin < letters.size(); ++end) {
      if (end < letters.size() && seams_[seam(letters[end - 1], letters[end])]) continue;
      merger.merge(rules_, std::span(letters).subspan(begin, end - begin), tokens);
      begin = end;
    }
  }

 private:
  // The two bytes that meet when these tokens are joined.
  std::size_t seam(Token left, Token right) const {
    return static_cast<std::uint8_t>(vocabulary_->piece(left).back()) << 8 |
           static_cast<std::uint8_t>(vocabulary_->piece(right).front());
  }

  void spell(std::string_view text, std::vector<Token>& letters) const {
    letters.clear();
    bool after_unknown = false;
    for (std::size_t at = 0; at < text.size();) {
      const std::size_t start = at;
      next_char(text, at);
      const std::string_view letter = text.substr(start, at - start);
      const auto token = vocabulary_->find(letter);
      if (token) letters.push_back(*token);
      const bool known =
          token || (options_.byte_fallback && vocabulary_->spell_bytes(letter, letters));
      if (!known && options_.unknown && !(after_unknown && options_.fuse_unknown)) {
        letters.push_back(*options_.unknown);
      }
      after_unknown = !known;
    }
  }

  std::shared_ptr<const Vocabulary> vocabulary_;
  BpeOptions options_;
  PairMap<Rule> rules_;
  std::bitset<1 << 16> seams_;
};

}  // namespace

Segmenter bpe(std::shared_ptr<const Vocabulary> vocabulary, std::span<const Merge> merges,
              const BpeOptions& options) {
  return Bpe(std::move(vocabulary), merges, options);
}

}  // namespace spillway::tokenizing
