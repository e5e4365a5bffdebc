#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/stages/regex.h"

namespace spillway::tokenizing {

// A stretch of text that no token reaches out of. Never empty.
struct Word {
  std::string_view text;
  bool opens_text = false;

  Word part(std::size_t begin, std::size_t end) const {
    return {text.substr(begin, end - begin), opens_text && begin == 0};
  }
};

using WordSink = std::function<void(Word)>;

// Cuts a word into smaller ones, perhaps respelt, and hands them on in order.
using PreTokenizer = std::function<void(Word, const WordSink&)>;

// sentencepiece's stand-in for a space.
constexpr std::string_view space_mark = "▁";

// Which words get a space put before them.
enum class Prefix { always, first, never };

inline bool applies(Prefix prefix, Word word) {
  return prefix == Prefix::always || (prefix == Prefix::first && word.opens_text);
}

// What becomes of the text that a pattern matches.
enum class Matches { isolated, removed, merged_with_previous, merged_with_next };

PreTokenizer split(Regex pattern, Matches matches = Matches::isolated);
PreTokenizer split_on_spaces();
PreTokenizer split_digits(bool individually);

// The text with `mark` for each space, and with `prefix` one more before it.
std::string mark_spaces(std::string_view text, std::string_view mark, bool prefix);

// Writes spaces as `mark`, and with `split` starts a word at each.
PreTokenizer metaspace(std::string mark, Prefix prefix, bool split);

// Writes each byte as one printable character, with `split` after cutting by GPT-2's pattern.
PreTokenizer byte_level(bool prefix_space, bool split);

// How `byte_level` spells these bytes.
std::string byte_level_piece(std::string_view bytes);

// The bytes behind a piece that `byte_level` spelt. Any other piece stands for itself.
std::string byte_level_bytes(std::string_view piece);

// With no steps, words pass unchanged.
PreTokenizer in_turn(std::vector<PreTokenizer> steps);

}  // namespace spillway::tokenizing
