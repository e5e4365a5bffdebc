#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/types.h"
#include "tokenizer/stages/pieces.h"

namespace spillway::tokenizing {

// Ids size arrays, so a file cannot be trusted to choose them. Real ones stay below 300,000.
constexpr Token max_token_id = 1 << 22;

// Refuses an id that is negative or past `max_token_id`.
Token checked_token_id(std::int64_t id);

// Matching a token takes time in proportion to its length, at every byte of a text.
void check_token_size(std::string_view text);

// The pieces of a tokenizer, by id and by text.
class Vocabulary {
 public:
  // An empty piece marks an id that has none.
  explicit Vocabulary(Pieces pieces);

  Token size() const { return pieces_.size(); }
  std::string_view piece(Token id) const { return id >= 0 && id < size() ? pieces_[id] : ""; }
  std::optional<Token> find(std::string_view piece) const;
  Token require(std::string_view piece) const;

  // Whether each byte has a token such as <0x0A>, which `byte_token` then gives.
  bool has_bytes(std::string_view bytes) const;
  Token byte_token(char byte) const { return byte_tokens_[static_cast<std::uint8_t>(byte)]; }

 private:
  static constexpr Token none = -1;

  std::size_t place(std::string_view piece) const;

  Pieces pieces_;
  std::vector<Token> index_;  // a hash table with open addressing, which loads without allocating
  std::array<Token, 256> byte_tokens_{};
};

}  // namespace spillway::tokenizing
