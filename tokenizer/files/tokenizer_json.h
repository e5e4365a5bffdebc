#pragma once

#include <istream>

#include "base/json.h"
#include "tokenizer/pipeline.h"

namespace spillway::tokenizing {

struct TokenizerJson {
  Pipeline pipeline;
  std::vector<Normalizer> character_maps;  // those of its normalizers that sentencepiece made
  bool is_bpe = false;
};

// Refuses by name any step that is not implemented.
TokenizerJson parse_tokenizer_json(std::istream& text);

// An added token as every file writes it: its text, or an object with `content` and flags.
AddedToken parse_added_token(const Json& token);

}  // namespace spillway::tokenizing
