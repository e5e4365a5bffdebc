#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <vector>

#include "base/error.h"
#include "tokenizer/boundaries.h"
#include "tokenizer/stages/normalizers.h"
#include "tokenizer/unicode.h"

namespace spillway::tokenizing {
namespace {

// The stored form is a byte count, a double-array trie of that size (the darts-clone layout), and
// then the replacements, each ended by a zero byte.
class CharacterMap {
 public:
  explicit CharacterMap(std::string_view rules) {
    Unit size = 0;
    if (rules.size() < sizeof size) refuse_damaged();
    std::memcpy(&size, rules.data(), sizeof size);
    rules.remove_prefix(sizeof size);
    if (size == 0 || size % sizeof(Unit) != 0 || size > rules.size()) refuse_damaged();
    units_.resize(size / sizeof(Unit));
    std::memcpy(units_.data(), rules.data(), size);
    replacements_ = rules.substr(size);
    if (find_invalid_utf8(replacements_) != std::string::npos) refuse_damaged();
  }

  std::string apply(std::string_view text) const {
    thread_local Boundaries clusters(UBRK_CHARACTER, "");
    clusters.set_text(text);
    std::string result;
    result.reserve(text.size());
    for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end) {
      end = is_lone_ascii(text, begin) ? begin + 1 : clusters.after(begin);
      apply_to_cluster(text.substr(begin, end - begin), result);
    }
    return result;
  }

 private:
  using Unit = std::uint32_t;

  [[noreturn]] static void refuse_damaged() { refuse("its precompiled_charsmap is damaged"); }

  static bool is_lone_ascii(std::string_view text, std::size_t at) {
    return U8_IS_SINGLE(text[at]) && text[at] != '\r' &&
           (at + 1 == text.size() || U8_IS_SINGLE(text[at + 1]));
  }

  // As in the `tokenizers` library, a short cluster is replaced whole if any start of it has a
  // rule, and a longer one character by character.
  void apply_to_cluster(std::string_view cluster, std::string& result) const {
    constexpr std::size_t longest_whole = 5;
    if (cluster.size() <= longest_whole) {
      if (const auto replacement = find(cluster)) return void(result.append(*replacement));
    }
    for (std::size_t begin = 0, end = 0; begin < cluster.size(); begin = end) {
      next_char(cluster, end);
      const std::string_view letter = cluster.substr(begin, end - begin);
      result += find(letter).value_or(letter);
    }
  }

  // The replacement for the shortest start of `key` that has one.
  std::optional<std::string_view> find(std::string_view key) const {
    constexpr Unit leaf_flag = Unit{1} << 31;
    constexpr Unit has_leaf = Unit{1} << 8;
    const auto children = [](Unit unit) { return (unit >> 10) << ((unit & 0x200) >> 6); };
    Unit node = children(units_[0]);
    for (const std::uint8_t byte : key) {
      node ^= byte;
      if (byte == 0 || node >= units_.size()) break;
      const Unit unit = units_[node];
      if ((unit & (leaf_flag | 0xFF)) != byte) break;
      node ^= children(unit);
      if ((unit & has_leaf) == 0) continue;
      if (node >= units_.size()) refuse_damaged();
      return replacement_at(units_[node] & ~leaf_flag);
    }
    return std::nullopt;
  }

  std::string_view replacement_at(std::size_t offset) const {
    if (offset > replacements_.size() || U8_IS_TRAIL(replacements_[offset])) refuse_damaged();
    return &replacements_[offset];
  }

  std::vector<Unit> units_;
  std::string replacements_;
};

}  // namespace

Normalizer character_map(std::string_view rules) {
  return [map = std::make_shared<const CharacterMap>(rules)](std::string_view text) {
    return map->apply(text);
  };
}

}  // namespace spillway::tokenizing
