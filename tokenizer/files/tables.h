#pragma once

#include <istream>
#include <vector>

#include "base/json.h"
#include "tokenizer/stages/pieces.h"

// The large tables of a tokenizer, read without holding the file or a JSON value for each entry.
namespace spillway::tokenizing {

struct Tables {
  Pieces pieces;  // by id
  std::vector<double> scores;
  Pieces merges;  // the left and the right piece of each
};

// Parses tokenizer.json, leaving `model.vocab` and `model.merges` in `tables` instead.
Json parse_around_tables(std::istream& file, Tables& tables);

// Parses tekken.json, leaving the bytes of each entry of `vocab` in `pieces` instead.
Json parse_around_ranked_pieces(std::istream& file, Pieces& pieces);

Pieces parse_vocab_json(std::istream& file);
Pieces parse_merges_txt(std::istream& file);

}  // namespace spillway::tokenizing
