#pragma once

#include <memory>

#include "coordinator/requests/checkpoint_settings.h"
#include "coordinator/requests/languages.h"
#include "coordinator/requests/prepared_request.h"
#include "coordinator/requests/request.h"
#include "model/model.h"
#include "tokenizer/tokenizer.h"

namespace spillway {

// Resolves requests against one checkpoint: its default settings, languages, tokenizer and limits.
class RequestProcessor {
 public:
  // The model and the tokenizer, which may be null, must outlive this.
  RequestProcessor(const Model& model, const Tokenizer* tokenizer, CheckpointSettings checkpoint);

  const Languages& languages() const { return languages_; }
  Settings settings(const Request& request) const;
  PreparedRequest prepare(const Request& request) const;

 private:
  const Tokenizer& tokenizer() const;
  void check_token(Token token, std::string_view field) const;

  void add_sentences(const Request& request, const Direction& direction,
                     PreparedRequest& prepared) const;
  std::vector<Token> encode(const Request& request, const Direction& direction) const;
  void add_part(std::vector<Token> tokens, const Request& request, const Direction& direction,
                PreparedRequest& prepared) const;

  int longest_prompt(const Settings& settings) const;
  [[noreturn]] void refuse_long_prompt(std::size_t tokens) const;
  void truncate(std::vector<Token>& tokens, const Request& request, const Direction& direction,
                const Settings& settings) const;
  void limit_answer(PromptPart& part, const Request& request, const Direction& direction,
                    const Settings& settings) const;

  const Model* model_;
  const Tokenizer* tokenizer_;
  std::shared_ptr<const CheckpointSettings> checkpoint_;
  Languages languages_;
};

}  // namespace spillway
