#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/requests/checkpoint_settings.h"
#include "coordinator/requests/request.h"
#include "model/model.h"
#include "tokenizer/tokenizer.h"

namespace spillway {

// How a model is told a request's source and target languages.
struct Direction {
  bool translates = false;
  EncodeOptions encoding;
  std::string instruction;   // text before each sentence
  std::size_t tag_size = 0;  // length of a target tag that the text already begins with
  std::optional<Token> decoder_start;
  std::optional<Token> forced_first;
};

// M2M100, NLLB and mBART take language tokens, T5 takes an instruction, and a Marian model knows
// one pair unless a tag such as ">>fra<<" names the target.
class Languages {
 public:
  // The checkpoint's settings and the tokenizer, which may be null, must outlive this.
  Languages(const Model& model, const Tokenizer* tokenizer, const CheckpointSettings& checkpoint);

  // Refuses languages that are unknown, or missing where the model cannot do without.
  Direction direction(const Request& request) const;

  // The checkpoint's task for the request's language pair, or null.
  const TranslationTask* task(const Request& request) const;

  // The target languages of each source language.
  std::map<std::string, std::vector<std::string>> pairs() const;

 private:
  bool is_language(std::optional<Token> token) const;
  void use_tokens(const Request& request, Direction& direction) const;
  void use_marian_tag(const Request& request, Direction& direction) const;
  void use_instruction(const Request& request, Direction& direction) const;

  bool is_marian_;
  const Tokenizer* tokenizer_;
  const CheckpointSettings* checkpoint_;
  std::vector<std::string> codes_;
  std::vector<Token> tokens_;  // of `codes_`
};

}  // namespace spillway
