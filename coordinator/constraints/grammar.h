#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "program/step.h"
#include "tokenizer/tokenizer.h"

// Grammars over a model's tokens. Only grammar.cpp knows xgrammar, which does the work.
namespace spillway {

// The tokens around a model's reasoning; -1 if it has none.
struct ReasoningMarks {
  Token open = -1;
  Token close = -1;
  std::vector<Token> line_breaks;  // which may follow either

  bool is_line_break(Token token) const { return std::ranges::count(line_breaks, token) > 0; }
};

// A model's tokens, sorted for matching. Special tokens match nothing.
struct TokenIndex;
std::shared_ptr<const TokenIndex> index_tokens(const Tokenizer& tokenizer, int vocabulary);

// A grammar with a token mask for each of its states. Thread-safe.
class Grammar {
 public:
  // Refuses invalid GBNF, and a grammar that takes more than `max_bytes` or too long to compile.
  Grammar(const std::string& gbnf, std::shared_ptr<const TokenIndex> tokens, Bytes max_bytes);
  ~Grammar();

  Bytes bytes() const { return bytes_; }
  const ReasoningMarks& reasoning() const;
  // A mask of every token, or of none.
  TokenMask uniform(bool allowed) const;

 private:
  friend class Matcher;
  struct Compiled;
  std::shared_ptr<const TokenIndex> tokens_;
  std::unique_ptr<Compiled> compiled_;
  Bytes bytes_ = 0;
};

// A position in a grammar, which must outlive it.
class Matcher {
 public:
  // `drops_first_space` is as for TextStream.
  Matcher(const Grammar& grammar, bool drops_first_space);
  ~Matcher();

  // Moves to the end of `tokens`, at a cost that depends only on how they differ from the last
  // call's. False if the grammar rejects them.
  bool follow(std::span<const Token> tokens);

  TokenMask allowed();
  bool complete() const;
  // One way to spell the start of the text that must come next. Moves past it.
  std::vector<Token> forced_tokens();

 private:
  struct Parser;
  bool accept(Token token);
  TokenMask parser_mask();
  std::optional<Token> forced_token();

  const Grammar* grammar_;
  bool drops_first_space_;
  std::unique_ptr<Parser> parser_;
  std::vector<Token> accepted_;
};

// Regular expressions for the numbers in a range. Fractions have at most six decimals.
std::string integer_range_regex(std::optional<std::int64_t> min, std::optional<std::int64_t> max);
std::string number_range_regex(std::optional<double> min, std::optional<double> max,
                               bool exclusive_min, bool exclusive_max);

}  // namespace spillway
