#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace spillway::tokenizing {

// The character rules of a sentencepiece model. Their stored form is a byte count, a double-array
// trie of that size (the darts-clone layout), and the replacements, each ended by a zero byte.
class CharacterMap {
 public:
  struct Rule {
    std::size_t length;  // of the text that it replaces
    std::string_view replacement;
  };

  enum class Prefer { shortest, longest };

  explicit CharacterMap(std::string_view rules);

  // A rule for some start of `text`.
  std::optional<Rule> find(std::string_view text, Prefer prefer) const;

 private:
  using Unit = std::uint32_t;

  std::string_view replacement_at(std::size_t offset) const;

  std::vector<Unit> units_;
  std::string replacements_;
};

}  // namespace spillway::tokenizing
