#pragma once

#include <istream>
#include <string>
#include <vector>

#include "tokenizer/pipeline.h"

namespace spillway::tokenizing {

// Mistral's tekken.json: special tokens, then a byte-level BPE in tiktoken's form.
struct Tekken {
  Pipeline pipeline;
  std::vector<std::string> special_tokens;  // the first pieces of the vocabulary
};

Tekken parse_tekken(std::istream& file);

}  // namespace spillway::tokenizing
