#include "tokenizer/stages/added_tokens.h"

#include <unicode/uchar.h>

#include "tokenizer/stages/vocabulary.h"
#include "tokenizer/unicode.h"

namespace spillway::tokenizing {
namespace {

// \w as Unicode defines it for regular expressions.
bool is_word_char(CodePoint code) {
  return u_isUAlphabetic(code) || u_hasBinaryProperty(code, UCHAR_JOIN_CONTROL) ||
         (U_GET_GC_MASK(code) & (U_GC_M_MASK | U_GC_ND_MASK | U_GC_PC_MASK)) != 0;
}

bool stands_alone(std::string_view text, std::size_t begin, std::size_t end) {
  return (begin == 0 || !is_word_char(previous_char(text, begin))) &&
         (end == text.size() || !is_word_char(next_char(text, end)));
}

}  // namespace

void AddedTokenFinder::add(std::string_view pattern, Token id, const AddedToken& token) {
  check_token_size(pattern);
  patterns_.insert(pattern, static_cast<std::int32_t>(tokens_.size()));
  tokens_.emplace_back(id, token);
}

void AddedTokenFinder::split(Word text, std::vector<Token>& tokens, const WordSink& between) const {
  const std::string_view all = text.text;
  std::size_t done = 0;
  for (std::size_t at = 0, end = 0; at < all.size() && !patterns_.empty(); at = end) {
    const std::pair<Token, AddedToken>* found = nullptr;
    end = at + 1;
    patterns_.for_each_prefix(all.substr(at), [&](std::size_t length, std::int32_t index) {
      end = at + length;
      found = &tokens_[index];
    });
    if (!found) continue;
    const auto& [id, token] = *found;
    if (token.single_word && !stands_alone(all, at, end)) continue;

    Word before = text.part(done, at);
    if (token.strip_left) before.text = trim_end(before.text);
    if (!before.text.empty()) between(before);
    tokens.push_back(id);
    if (token.strip_right) end = all.size() - trim_start(all.substr(end)).size();
    done = end;
  }
  if (done < all.size()) between(text.part(done, all.size()));
}

}  // namespace spillway::tokenizing
