#include "tokenizer/stages/pre_tokenizers.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <ranges>

#include "tokenizer/unicode.h"

namespace spillway::tokenizing {
namespace {

// GPT-2's alphabet: printable Latin-1 stands for itself, and the other bytes, in order, for the
// characters from U+0100 on.
struct ByteAlphabet {
  std::array<CodePoint, 256> letters{};
  std::array<int, 512> bytes{};  // -1 for a character that is no letter

  constexpr ByteAlphabet() {
    bytes.fill(-1);
    CodePoint spare = 0x100;
    for (int byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      letters[byte] = printable ? byte : spare++;
      bytes[letters[byte]] = byte;
    }
  }
};

constexpr ByteAlphabet alphabet;

void spell_bytes(Word word, const WordSink& sink) {
  sink({byte_level_piece(word.text), word.opens_text});
}

void prefix_a_space(Word word, const WordSink& sink) {
  if (word.text.starts_with(' ')) return sink(word);
  sink({std::string(" ").append(word.text), word.opens_text});
}

}  // namespace

PreTokenizer split(Regex pattern, Matches matches) {
  return [pattern = std::move(pattern), matches](Word word, const WordSink& sink) {
    std::size_t begin = 0;
    const auto cut_at = [&](std::size_t end) {
      if (end > begin) sink(word.part(begin, end));
      begin = end;
    };
    for (auto match = pattern.find(word.text, 0); match;
         match = pattern.find(word.text, match->end)) {
      if (matches != Matches::merged_with_previous) cut_at(match->begin);
      if (matches == Matches::removed) begin = match->end;
      if (matches != Matches::merged_with_next) cut_at(match->end);
    }
    cut_at(word.text.size());
  };
}

PreTokenizer split_on_spaces() { return split(Regex(R"(\s+)"), Matches::removed); }

PreTokenizer split_digits(bool individually) {
  return split(Regex(individually ? R"(\p{N})" : R"(\p{N}+)"));
}

std::string mark_spaces(std::string_view text, std::string_view mark, bool prefix) {
  const std::size_t spaces = std::ranges::count(text, ' ');
  std::string marked;
  marked.reserve(text.size() - spaces + (spaces + 1) * mark.size());
  if (prefix) marked += mark;
  for (std::size_t at = 0; (at = text.find(' ')) != std::string_view::npos;) {
    marked.append(text, 0, at).append(mark);
    text.remove_prefix(at + 1);
  }
  marked += text;
  return marked;
}

PreTokenizer metaspace(std::string mark, Prefix prefix, bool split) {
  return [mark = std::move(mark), prefix, split](Word word, const WordSink& sink) {
    const bool has_prefix = word.text.starts_with(' ') || word.text.starts_with(mark);
    const std::string text = mark_spaces(word.text, mark, applies(prefix, word) && !has_prefix);
    const Word marked{text, word.opens_text};
    for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end) {
      end = split ? std::min(text.find(mark, begin + 1), text.size()) : text.size();
      sink(marked.part(begin, end));
    }
  };
}

PreTokenizer byte_level(bool prefix_space, bool split) {
  constexpr std::string_view gpt2_words =
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  std::vector<PreTokenizer> steps;
  if (prefix_space) steps.emplace_back(prefix_a_space);
  if (split) steps.push_back(tokenizing::split(Regex(gpt2_words)));
  steps.emplace_back(spell_bytes);
  return in_turn(std::move(steps));
}

std::string byte_level_piece(std::string_view bytes) {
  std::string piece;
  for (const std::uint8_t byte : bytes) append_char(piece, alphabet.letters[byte]);
  return piece;
}

std::string byte_level_bytes(std::string_view piece) {
  std::string bytes;
  for (std::size_t at = 0; at < piece.size();) {
    const auto letter = static_cast<std::size_t>(next_char(piece, at));
    if (letter >= alphabet.bytes.size() || alphabet.bytes[letter] < 0) return std::string(piece);
    bytes += static_cast<char>(alphabet.bytes[letter]);
  }
  return bytes;
}

PreTokenizer in_turn(std::vector<PreTokenizer> steps) {
  if (steps.empty()) return [](Word word, const WordSink& sink) { sink(word); };
  PreTokenizer rest = std::move(steps.back());
  steps.pop_back();
  for (PreTokenizer& step : std::views::reverse(steps)) {
    rest = [step = std::move(step), then = std::move(rest)](Word word, const WordSink& sink) {
      step(word, [&](Word part) { then(part, sink); });
    };
  }
  return rest;
}

}  // namespace spillway::tokenizing
