#include "tokenizer/stages/sentence_piece.h"

#include <algorithm>
#include <functional>
#include <optional>

#include "tokenizer/stages/character_map.h"
#include "tokenizer/stages/growth.h"
#include "tokenizer/stages/trie.h"
#include "tokenizer/unicode.h"

namespace spillway::tokenizing {
namespace {

using Type = SentencePiece::Type;

// The pieces that text can spell, at their ids in the model.
std::shared_ptr<const Vocabulary> matchable_pieces(const SentencePiece& model) {
  Pieces pieces;
  for (Token id = 0; id < model.pieces.size(); ++id) {
    const Type type = model.types[id];
    const bool matchable = type == Type::normal || type == Type::user_defined ||
                           (type == Type::unused && model.is_bpe);
    pieces.push_back(matchable ? model.pieces[id] : "");
  }
  return std::make_shared<const Vocabulary>(std::move(pieces));
}

Segmenter bpe_of(const SentencePiece& model, std::shared_ptr<const Vocabulary> pieces) {
  std::vector<float> best_first = model.scores;
  std::ranges::sort(best_first, std::greater());
  std::vector<std::int32_t> ranks;
  BpeOptions options;
  for (Token id = 0; id < model.pieces.size(); ++id) {
    const auto place = std::ranges::lower_bound(best_first, model.scores[id], std::greater());
    ranks.push_back(model.types[id] == Type::user_defined ? -1 : place - best_first.begin());
    if (model.types[id] == Type::unused) options.unused.push_back(id);
  }
  return bpe_by_rank(std::move(pieces), ranks, options);
}

Segmenter unigram_of(const SentencePiece& model, std::shared_ptr<const Vocabulary> pieces,
                     Segmenter spell_unknown) {
  std::vector<double> scores(model.scores.size());
  for (Token id = 0; id < model.pieces.size(); ++id) {
    if (model.types[id] == Type::normal) scores[id] = model.scores[id];
    if (model.types[id] == Type::user_defined) {  // it beats any other way to spell its text
      scores[id] = static_cast<float>(0.1 * static_cast<double>(model.pieces[id].size() - 1));
    }
  }
  return unigram(std::move(pieces), scores,
                 {.float_sums = true, .spell_unknown = std::move(spell_unknown)});
}

class Encoder {
 public:
  Encoder(const SentencePiece& model, std::shared_ptr<const Vocabulary> vocabulary, Token unknown,
          Prefix prefix)
      : vocabulary_(std::move(vocabulary)),
        pieces_(matchable_pieces(model)),
        unknown_(unknown),
        prefix_(model.add_dummy_prefix ? prefix : Prefix::never),
        space_(model.escape_whitespaces ? space_mark : " "),
        is_bpe_(model.is_bpe),
        byte_fallback_(model.byte_fallback),
        squeeze_spaces_(model.remove_extra_whitespaces),
        space_as_suffix_(model.whitespace_as_suffix) {
    if (!model.character_rules.empty()) rules_.emplace(model.character_rules);
    ids_.reserve(model.pieces.size());
    for (Token id = 0; id < model.pieces.size(); ++id) {
      ids_.push_back(vocabulary_->find(model.pieces[id]).value_or(unknown));
      if (model.types[id] == Type::user_defined) user_defined_.insert(model.pieces[id], id);
    }
    segment_ = is_bpe_ ? bpe_of(model, pieces_)
                       : unigram_of(model, pieces_, std::bind_front(&Encoder::spell_unknown, this));
  }
  Encoder(const Encoder&) = delete;

  void encode(Word word, std::vector<Token>& tokens) const {
    const std::string text = normalize(word);
    if (text.empty()) return;
    const std::size_t first = tokens.size();
    if (is_bpe_) {
      merge_known_stretches(text, tokens);
    } else {
      segment_({text}, tokens);
    }
    for (Token& token : std::span(tokens).subspan(first)) token = token < 0 ? ~token : ids_[token];
  }

 private:
  struct Match {
    std::size_t length = 0;
    Token id = 0;
  };

  Match user_defined_at(std::string_view text) const {
    Match longest;
    user_defined_.for_each_prefix(text,
                                  [&](std::size_t length, Token id) { longest = {length, id}; });
    return longest;
  }

  // User-defined pieces are exempt from the character rules.
  CharacterMap::Rule rule_at(std::string_view text) const {
    std::size_t length = user_defined_at(text).length;
    if (length == 0 && rules_) {
      if (const auto rule = rules_->find(text, CharacterMap::Prefer::longest)) return *rule;
    }
    if (length == 0) next_char(text, length);
    return {length, text.substr(0, length)};
  }

  bool is_blank(std::string_view text) const {
    while (!text.empty()) {
      const auto [length, part] = rule_at(text);
      if (part != " ") return false;
      text.remove_prefix(length);
    }
    return true;
  }

  std::string apply_rules(std::string_view text) const {
    NormalizedText result(text.size());
    for (bool after_space = true; !text.empty();) {
      auto [length, part] = rule_at(text);
      text.remove_prefix(length);
      while (squeeze_spaces_ && after_space && part.starts_with(' ')) part.remove_prefix(1);
      if (!part.empty()) after_space = part.ends_with(' ');
      result.append(part);
    }
    return result.take();
  }

  std::string normalize(Word word) const {
    if (word.text.empty() || (squeeze_spaces_ && is_blank(word.text))) return {};
    const std::string plain = apply_rules(word.text);
    // As in transformers, a space after an added token is not doubled.
    const bool add_space = applies(prefix_, word) && (word.opens_text || !plain.starts_with(' '));
    std::string text = mark_spaces(plain, space_, add_space && !space_as_suffix_);
    while (squeeze_spaces_ && text.ends_with(space_)) text.resize(text.size() - space_.size());
    if (add_space && space_as_suffix_) text += space_;
    return text;
  }

  // No merge takes in a user-defined piece or an unknown character.
  void merge_known_stretches(std::string_view text, std::vector<Token>& tokens) const {
    std::size_t begin = 0;
    bool known = true;
    const auto end_stretch = [&](std::size_t end) {
      const Word stretch{text.substr(begin, end - begin)};
      if (end > begin) known ? segment_(stretch, tokens) : spell_unknown(stretch, tokens);
      begin = end;
    };
    for (std::size_t at = 0, next = 0; at < text.size(); at = next) {
      if (const Match match = user_defined_at(text.substr(at)); match.length > 0) {
        end_stretch(at);
        tokens.push_back(match.id);
        begin = next = at + match.length;
        continue;
      }
      next_char(text, next);
      if (pieces_->find(text.substr(at, next - at)).has_value() == known) continue;
      end_stretch(at);
      known = !known;
    }
    end_stretch(text.size());
  }

  // Appends complements of the family's ids, to tell them from the model's. Marian's and M2M100's
  // vocabularies hold characters that their models lack.
  void spell_unknown(Word word, std::vector<Token>& tokens) const {
    if (byte_fallback_ && vocabulary_->has_bytes(word.text)) {
      for (const char byte : word.text) tokens.push_back(~vocabulary_->byte_token(byte));
    } else {
      tokens.push_back(~vocabulary_->find(word.text).value_or(unknown_));
    }
  }

  std::shared_ptr<const Vocabulary> vocabulary_;  // the family's
  std::shared_ptr<const Vocabulary> pieces_;      // the model's
  std::vector<Token> ids_;                        // from the model's to the family's
  Token unknown_;
  Prefix prefix_;
  std::string_view space_;
  bool is_bpe_;
  bool byte_fallback_;
  bool squeeze_spaces_;
  bool space_as_suffix_;
  std::optional<CharacterMap> rules_;
  Trie user_defined_;
  Segmenter segment_;
};

}  // namespace

Segmenter sentence_piece(const SentencePiece& model, std::shared_ptr<const Vocabulary> vocabulary,
                         Token unknown, Prefix prefix) {
  return std::bind_front(&Encoder::encode, std::make_shared<const Encoder>(
                                               model, std::move(vocabulary), unknown, prefix));
}

}  // namespace spillway::tokenizing
