#include "tokenizer/stages/vocabulary.h"

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace spillway::tokenizing {

Token checked_token_id(std::int64_t id) {
  if (id < 0 || id > max_token_id) refuse("token id {} is outside 0 to {}", id, max_token_id);
  return static_cast<Token>(id);
}

void check_token_size(std::string_view text) {
  constexpr std::size_t max_size = 4096;
  if (text.size() > max_size) refuse("a token is longer than {} bytes", max_size);
}

Vocabulary::Vocabulary(Pieces pieces)
    : pieces_(std::move(pieces)), index_(std::bit_ceil(2U * pieces_.size() + 1), none) {
  pieces_.shrink_to_fit();
  for (Token id = 0; id < size(); ++id) {
    check_token_size(pieces_[id]);
    if (!pieces_[id].empty()) index_[place(pieces_[id])] = id;
  }
  for (std::size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
    byte_tokens_[byte] = find(fmt::format("<0x{:02X}>", byte)).value_or(none);
  }
}

std::size_t Vocabulary::place(std::string_view piece) const {
  const std::size_t mask = index_.size() - 1;
  std::size_t at = std::hash<std::string_view>()(piece) & mask;
  while (index_[at] != none && pieces_[index_[at]] != piece) at = (at + 1) & mask;
  return at;
}

std::optional<Token> Vocabulary::find(std::string_view piece) const {
  const Token id = index_[place(piece)];
  return id == none ? std::nullopt : std::optional(id);
}

Token Vocabulary::require(std::string_view piece) const {
  if (const auto id = find(piece)) return *id;
  refuse("the token `{}` is used, but is not in the vocabulary", piece);
}

bool Vocabulary::has_bytes(std::string_view bytes) const {
  return std::ranges::none_of(bytes, [&](char byte) { return byte_token(byte) == none; });
}

}  // namespace spillway::tokenizing
