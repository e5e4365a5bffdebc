#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/json.h"
#include "coordinator/requests/request.h"
#include "model/model.h"
#include "program/step.h"

namespace spillway {

// Adds `bias` to the last of `tokens` when the sequence ends with the others.
struct PhraseBias {
  std::vector<Token> tokens;
  float bias = 0;
};

struct CheckpointSettings;

// An entry of `task_specific_params`, as T5 has for each language pair.
struct TranslationTask {
  std::string prefix;
  std::shared_ptr<const CheckpointSettings> settings;  // the checkpoint's, overridden by the task's
};

// What a checkpoint says about generating, with transformers' meanings.
struct CheckpointSettings {
  Request defaults;      // those that are request fields too
  bool samples = false;  // do_sample; without it, `defaults.temperature` is not used
  int min_length = 0;    // counts the prompt or the decoder's start token

  std::vector<Token> end_tokens;
  std::optional<Token> bos_token;
  std::optional<Token> decoder_start;
  std::optional<Token> forced_first;  // after a prompt of one token, such as the decoder's start
  std::optional<Token> forced_last;   // when the answer reaches its limit

  std::vector<PhraseBias> biases;  // sequence_bias, bad_words_ids and suppress_tokens
  std::vector<Token> banned_first;
  bool renormalize = false;

  // By source and target language.
  std::map<std::pair<std::string, std::string>, TranslationTask> translation_tasks;
};

// `generation` is generation_config.json or, failing that, config.json again. Refuses settings
// that would change answers and are not implemented, and ids outside the vocabulary.
CheckpointSettings parse_checkpoint_settings(const Json& generation, const Json& config,
                                             int vocabulary);

CheckpointSettings read_checkpoint_settings(const Model& model);

}  // namespace spillway
