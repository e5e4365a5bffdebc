#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "tokenizer/stages/segmenters.h"

// The large tables of a tokenizer, read without building a JSON value for each entry.
namespace spillway::tokenizing {

struct Tables {
  std::vector<std::string> pieces;  // by id
  std::vector<double> scores;
  std::vector<Merge> merges;
};

// Parses tokenizer.json, leaving `model.vocab` and `model.merges` in `tables` instead.
Json parse_around_tables(std::string_view text, Tables& tables);

std::vector<std::string> parse_vocab_json(std::string_view text);
std::vector<Merge> parse_merges_txt(std::string_view text);

}  // namespace spillway::tokenizing
