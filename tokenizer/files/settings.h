#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tokenizer/stages/added_tokens.h"

namespace spillway::tokenizing {

// What tokenizer_config.json and the small files around it say.
struct Settings {
  std::string model_type;
  std::string tokenizer_class;  // without "Fast"

  AddedTokens added;
  // By role, such as "bos_token". An empty text says that there is none.
  std::map<std::string, AddedToken> named;
  std::vector<AddedToken> other_special;

  std::optional<bool> add_bos;
  bool add_eos = false;
  std::optional<bool> add_prefix_space;
  bool legacy = false;  // Llama: a space is put after every added token too
  bool tidy_punctuation = false;
  int sentinels = 0;  // T5: how many <extra_id_N> follow the pieces

  std::string source_language;
  std::pair<std::string, std::string> language_pair;  // Marian
  std::string language_set;                           // M2M100
  bool language_follows_text = false;                 // NLLB's first release
  bool separate_vocabularies = false;                 // Marian

  std::string chat_template;
};

Settings read_settings(const std::filesystem::path& folder);

}  // namespace spillway::tokenizing
