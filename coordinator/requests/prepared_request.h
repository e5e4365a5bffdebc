#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/requests/checkpoint_settings.h"
#include "coordinator/requests/memory_need.h"
#include "coordinator/requests/request.h"
#include "program/step.h"
#include "tokenizer/text_stream.h"

namespace spillway {

class Grammar;

// A request's sampling parameters, with every default resolved.
struct Settings {
  std::shared_ptr<const CheckpointSettings> checkpoint;

  int answers = 1;
  int max_tokens = std::numeric_limits<int>::max();  // of all the parts together
  bool ignore_eos = false;
  std::vector<std::string> stop;
  std::vector<Token> stop_tokens;
  std::vector<Token> hidden_tokens;  // special tokens that `stop` names; see `hidden_token`
  DecodeOptions decoding;

  Sampling sampling;
  std::uint64_t seed = 0;
  Penalties penalties;  // without a history

  int beams = 1;
  float length_penalty = 1;
  EarlyStopping early_stopping = EarlyStopping::heuristic;

  int logprobs = -1;
  bool scores_prompt = false;

  bool names_max_tokens() const { return max_tokens != std::numeric_limits<int>::max(); }
  bool is_end(Token token) const {
    return std::ranges::count(stop_tokens, token) > 0 ||
           (!ignore_eos && std::ranges::count(checkpoint->end_tokens, token) > 0);
  }
};

// One input to the model: the whole prompt, or one sentence of a text to translate.
struct PromptPart {
  std::string lead;           // the break before it in the text
  std::vector<Token> source;  // empty without an encoder
  std::vector<Token> prefix;  // what the decoder continues: the prompt, or its start token
  std::optional<Token> forced_first;
  int min_tokens = 0;
  int max_tokens = 0;
};

// The expected length of a part's answer, if the model's typical answer has `usual` tokens.
inline int likely_answer(const Settings& settings, const PromptPart& part, int usual) {
  if (settings.ignore_eos) return part.max_tokens;
  return std::min(std::max(usual, part.min_tokens), part.max_tokens);
}

// Its minimum length.
inline int certain_answer(const Settings& settings, const PromptPart& part) {
  const bool may_stop = !settings.stop.empty() || !settings.stop_tokens.empty();
  return may_stop ? std::min(1, part.max_tokens) : likely_answer(settings, part, 1);
}

// An estimate of `usual` before any answer is known: a translation is about as long as its source.
inline int prior_answer_length(const PromptPart& part) {
  constexpr int paragraph = 128;
  if (part.source.empty()) return paragraph;
  return std::min(static_cast<int>(part.source.size()) + 2, paragraph);
}

struct PreparedRequest {
  Settings settings;
  std::vector<PromptPart> parts;  // none for a text to translate that has no letters
  std::string echo;               // before the first part
  std::string ending;             // after the last
  bool continues_prompt = false;
  bool is_chat = false;
  std::shared_ptr<const Grammar> grammar;  // the compiled constraint, if there is one
  std::vector<Token> prompt_tokens;
  bool truncated = false;
  MemoryNeed memory;
};

}  // namespace spillway
