#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/jinja/limits.h"

namespace spillway::jinja {

struct Lexeme {
  // A word is a name or a keyword; a symbol is an operator, a bracket or a tag's delimiter.
  enum class Kind { text, word, symbol, string, number, end };

  Kind kind;
  std::string text;
  int line;
};

// A template's lexemes, read in order. Comments and the white space that tags swallow are gone.
class Lexemes {
 public:
  explicit Lexemes(std::string_view source);

  const Lexeme& peek(std::size_t ahead = 0) const;
  const Lexeme& take();

  // These take a keyword or a symbol.
  bool at(std::string_view spelling, std::size_t ahead = 0) const;
  bool at_any(std::initializer_list<std::string_view> spellings, std::size_t ahead = 0) const;
  bool accept(std::string_view spelling);
  void expect(std::string_view spelling);

  std::string name();
  [[noreturn]] void unexpected(std::string_view wanted) const;

  Nested nest() { return {depth_, max_source_nesting}; }

 private:
  std::vector<Lexeme> all_;
  std::size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace spillway::jinja
