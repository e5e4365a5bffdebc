#include "tokenizer/text_stream.h"

#include <algorithm>
#include <array>
#include <utility>

#include "tokenizer/parts.h"
#include "tokenizer/unicode.h"

namespace spillway {

using namespace tokenizing;

namespace {

using Trim = Spelling::Trim;

// Applied one after the other, as transformers does.
constexpr std::array<std::pair<std::string_view, std::string_view>, 10> punctuation_rules = {{
    {" .", "."},
    {" ?", "?"},
    {" !", "!"},
    {" ,", ","},
    {" ' ", "'"},
    {" n't", "n't"},
    {" 'm", "'m"},
    {" 's", "'s"},
    {" 've", "'ve"},
    {" 're", "'re"},
}};

// Replaces in text that arrives in parts. An end that may yet become a match stays in `open`.
std::string replace_so_far(std::string& open, std::string_view from, std::string_view to,
                           bool at_end) {
  std::string certain;
  std::string_view rest = open;
  while (!rest.empty()) {
    if (rest.starts_with(from)) {
      certain += to;
      rest.remove_prefix(from.size());
    } else if (!at_end && from.starts_with(rest)) {
      break;
    } else {
      const std::string_view plain = rest.substr(0, rest.find(from[0], 1));
      certain += plain;
      rest.remove_prefix(plain.size());
    }
  }
  open.erase(0, open.size() - rest.size());
  return certain;
}

}  // namespace

TextStream::TextStream(const Tokenizer& tokenizer, std::span<const Token> prompt,
                       DecodeOptions options)
    : parts_(tokenizer.parts_.get()),
      options_(options),
      at_start_(std::ranges::all_of(prompt, [&](Token id) { return parts_->is_special(id); })),
      drop_spaces_(at_start_) {}

std::string TextStream::push(Token token) {
  unread_bytes_ += spell(token);
  return pass_on(false);
}

std::string TextStream::finish() { return pass_on(true); }

bool TextStream::drops_first_space() const {
  return at_start_ && parts_->pipeline.spelling.trim != Trim::nothing;
}

std::string TextStream::spell(Token token) {
  if (options_.skip_special_tokens && parts_->is_special(token)) return {};
  std::string bytes = parts_->bytes(token);
  if (bytes.empty() || !std::exchange(at_start_, false)) return bytes;
  Trim trim = parts_->pipeline.spelling.trim;
  if (options_.verbatim && trim != Trim::nothing) trim = Trim::one_space;
  if (trim == Trim::first_token_marks) return parts_->bytes(token, "");
  if (trim == Trim::one_space && bytes.starts_with(' ')) bytes.erase(0, 1);
  return bytes;
}

std::string TextStream::pass_on(bool at_end) {
  const Spelling& spelling = parts_->pipeline.spelling;
  std::string text = take_characters(at_end);
  if (options_.verbatim) return text;
  if (spelling.trim == Trim::all_spaces) text = trim(text);
  if (options_.clean_up_tokenization_spaces.value_or(spelling.tidy_punctuation)) {
    text = tidy_punctuation(std::move(text), at_end);
  }
  return text;
}

std::string TextStream::take_characters(bool at_end) {
  const std::string_view bytes = unread_bytes_;
  std::string text;
  std::size_t done = 0;
  for (std::size_t end = 0; done < bytes.size(); done = end) {
    if (next_char(bytes, end) >= 0) {
      text.append(bytes, done, end - done);
      continue;
    }
    if (!at_end && end == bytes.size() && U8_IS_LEAD(bytes[done])) break;
    // sentencepiece marks every stray byte, and byte-level BPE every broken sequence.
    if (parts_->pipeline.spelling.byte_fallback) end = done + 1;
    text += "\uFFFD";
  }
  unread_bytes_.erase(0, done);
  return text;
}

std::string TextStream::trim(std::string_view text) {
  if (drop_spaces_) text = trim_start(text);
  const std::string_view certain = trim_end(text);
  if (certain.empty()) {
    open_spaces_ += text;
    return {};
  }
  drop_spaces_ = false;
  return std::exchange(open_spaces_, text.substr(certain.size())).append(certain);
}

std::string TextStream::tidy_punctuation(std::string text, bool at_end) {
  open_patterns_.resize(punctuation_rules.size());
  auto open = open_patterns_.begin();
  for (const auto& [from, to] : punctuation_rules) {
    text = replace_so_far(*open++ += text, from, to, at_end);
  }
  return text;
}

}  // namespace spillway
