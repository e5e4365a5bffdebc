#pragma once

#include <filesystem>
#include <fstream>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "tokenizer/files/settings.h"
#include "tokenizer/languages.h"
#include "tokenizer/pipeline.h"
#include "tokenizer/stages/sentence_piece.h"

namespace spillway::tokenizing {

// A tokenizer while it is put together: its settings, what tokenizer.json gave if there is one,
// and the steps that the families share.
class Recipe {
 public:
  explicit Recipe(std::filesystem::path folder);

  Settings settings;
  Pipeline pipeline;
  Languages languages;
  std::vector<Normalizer> character_maps;

  bool has_tokenizer_json() const { return has("tokenizer.json"); }
  bool has(std::string_view file) const;

  void set_vocabulary(Pieces pieces);
  void read_vocab_json();
  void read_merges_txt();
  void read_tekken();
  SentencePiece read_sentencepiece(std::string_view file) const;

  // Adds the special tokens that the settings name, or else these by role. Needs the vocabulary.
  void name_tokens(std::initializer_list<std::pair<std::string, std::string>> defaults);

  // The id of a token, added as special if it was not: at its place in the vocabulary, or past
  // the last id.
  Token add(const AddedToken& token);

  // The token in a role such as "eos_token".
  std::optional<Token> named(const std::string& role) const;
  Token required(const std::string& role) const;

 private:
  std::ifstream open(std::string_view file) const;

  // Names the file in whatever `parse` refuses.
  auto parse_file(std::string_view file, const auto& parse) const;

  std::filesystem::path folder_;
  std::unordered_map<std::string, Token> added_ids_;
};

// Completes a recipe in the way of its tokenizer class.
void apply_family(Recipe& recipe);

}  // namespace spillway::tokenizing
