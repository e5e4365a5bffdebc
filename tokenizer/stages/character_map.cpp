#include "tokenizer/stages/character_map.h"

#include <cstring>
#include <memory>

#include "base/error.h"
#include "tokenizer/boundaries.h"
#include "tokenizer/stages/growth.h"
#include "tokenizer/stages/normalizers.h"
#include "tokenizer/unicode.h"

namespace spillway::tokenizing {
namespace {

[[noreturn]] void refuse_damaged() { refuse("its precompiled_charsmap is damaged"); }

bool is_lone_ascii(std::string_view text, std::size_t at) {
  return U8_IS_SINGLE(text[at]) && text[at] != '\r' &&
         (at + 1 == text.size() || U8_IS_SINGLE(text[at + 1]));
}

// As in the `tokenizers` library, a short cluster is replaced whole if any start of it has a rule,
// and a longer one character by character.
void apply_to_cluster(const CharacterMap& map, std::string_view cluster, NormalizedText& result) {
  constexpr std::size_t longest_whole = 5;
  constexpr auto shortest = CharacterMap::Prefer::shortest;
  if (cluster.size() <= longest_whole) {
    if (const auto rule = map.find(cluster, shortest)) return result.append(rule->replacement);
    if (cluster.size() == 1) return result.append(cluster);
  }
  for (std::size_t begin = 0, end = 0; begin < cluster.size(); begin = end) {
    next_char(cluster, end);
    const std::string_view letter = cluster.substr(begin, end - begin);
    const auto rule = map.find(letter, shortest);
    result.append(rule ? rule->replacement : letter);
  }
}

}  // namespace

CharacterMap::CharacterMap(std::string_view rules) {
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

std::optional<CharacterMap::Rule> CharacterMap::find(std::string_view text, Prefer prefer) const {
  constexpr Unit leaf_flag = Unit{1} << 31;
  constexpr Unit has_leaf = Unit{1} << 8;
  const auto children = [](Unit unit) { return (unit >> 10) << ((unit & 0x200) >> 6); };
  std::optional<Rule> rule;
  Unit node = children(units_[0]);
  for (std::size_t length = 1; length <= text.size(); ++length) {
    const auto byte = static_cast<std::uint8_t>(text[length - 1]);
    node ^= byte;
    if (byte == 0 || node >= units_.size()) break;
    const Unit unit = units_[node];
    if ((unit & (leaf_flag | 0xFF)) != byte) break;
    node ^= children(unit);
    if ((unit & has_leaf) == 0) continue;
    const bool splits_character = length < text.size() && U8_IS_TRAIL(text[length]);
    if (node >= units_.size() || splits_character) refuse_damaged();
    rule = {length, replacement_at(units_[node] & ~leaf_flag)};
    if (prefer == Prefer::shortest) break;
  }
  return rule;
}

std::string_view CharacterMap::replacement_at(std::size_t offset) const {
  if (offset > replacements_.size() || U8_IS_TRAIL(replacements_[offset])) refuse_damaged();
  return &replacements_[offset];
}

Normalizer character_map(std::string_view rules) {
  return [map = std::make_shared<const CharacterMap>(rules)](std::string_view text) {
    thread_local Boundaries clusters;
    clusters.set_text(text);
    NormalizedText result(text.size());
    for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end) {
      end = is_lone_ascii(text, begin) ? begin + 1 : clusters.after(begin);
      apply_to_cluster(*map, text.substr(begin, end - begin), result);
    }
    return result.take();
  };
}

}  // namespace spillway::tokenizing
