#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/types.h"
#include "tokenizer/stages/pair_map.h"

namespace spillway::tokenizing {

// Applies BPE merges to a run of tokens, lowest rank first and leftmost first within a rank.
class Merger {
 public:
  static constexpr std::int32_t none = -1;

  struct Rule {
    std::int32_t rank = none;
    Token merged = none;
  };
  using Rules = PairMap<Rule>;

  // `run` is not empty. Merging stops early when only `min_tokens` are left.
  void merge(const Rules& rules, std::span<const Token> run, std::int32_t min_tokens = 1) {
    const auto size = static_cast<std::int32_t>(run.size());
    symbols_.clear();
    queue_.clear();
    for (std::int32_t at = 0; at < size; ++at) {
      symbols_.push_back({run[at], at - 1, at + 1 < size ? at + 1 : none});
    }
    for (std::int32_t at = 0; at < size; ++at) propose(rules, at);

    for (std::int32_t left = size; left > min_tokens && !queue_.empty();) {
      std::ranges::pop_heap(queue_, std::greater());
      const auto rank = static_cast<std::int32_t>(queue_.back() >> 32);
      const auto at = static_cast<std::int32_t>(queue_.back());
      queue_.pop_back();
      if (symbols_[at].rule.rank != rank) continue;  // a neighbour has changed since
      join(rules, at);
      --left;
    }
  }

  Token first_token() const { return symbols_.front().token; }

  // Calls `visit(token, start)` for each token of the result, with its start in the run.
  void for_each_token(auto&& visit) const {
    for (std::int32_t at = 0; at != none; at = symbols_[at].next) visit(symbols_[at].token, at);
  }

 private:
  struct Symbol {
    Token token;
    std::int32_t previous;
    std::int32_t next;
    Rule rule;  // for this symbol and the next
  };

  void propose(const Rules& rules, std::int32_t at) {
    Symbol& symbol = symbols_[at];
    const Rule* rule =
        symbol.next == none ? nullptr : rules.find(symbol.token, symbols_[symbol.next].token);
    symbol.rule = rule ? *rule : Rule();
    if (!rule) return;
    queue_.push_back(std::int64_t{rule->rank} << 32 | at);
    std::ranges::push_heap(queue_, std::greater());
  }

  void join(const Rules& rules, std::int32_t at) {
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

}  // namespace spillway::tokenizing
