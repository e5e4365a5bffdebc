#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/json.h"
#include "base/types.h"

namespace spillway {

constexpr int max_answers = 128;
constexpr int max_beams = 64;
constexpr int max_logprobs = 1000;
constexpr std::size_t max_stops = 64;
constexpr std::size_t max_stop_bytes = 256;

enum class EarlyStopping { heuristic, at_once, never };  // transformers' false, true and "never"

// A chat, as the JSON text of its messages.
struct Chat {
  std::string messages;
};

// What the answer must look like.
struct Constraint {
  enum class Kind { choice, regex, json_schema, grammar };

  Kind kind = Kind::regex;
  std::string text;  // choices and schemas are JSON
};

// What every front end turns its input into. Fields left unset come from the command line, then
// from the checkpoint's generation config.
struct Request {
  std::variant<std::monostate, std::string, std::vector<Token>, Chat> prompt;
  std::optional<std::string> source_lang;
  std::optional<std::string> target_lang;

  // For chats only. A raw prompt ignores any of these that it inherits.
  // A JSON object as text, including `reasoning_effort`; or empty.
  std::string chat_template_kwargs;
  bool add_generation_prompt = true;
  bool continue_final_message = false;

  std::optional<int> max_tokens;
  std::optional<int> min_tokens;
  std::optional<bool> ignore_eos;
  std::optional<std::vector<std::string>> stop;
  std::optional<std::vector<Token>> stop_token_ids;
  std::shared_ptr<const Constraint> constraint;

  std::optional<float> temperature;  // 0 is greedy
  std::optional<float> top_p;
  std::optional<int> top_k;
  std::optional<float> min_p;
  std::optional<std::uint64_t> seed;
  std::optional<int> n;

  std::optional<float> repetition_penalty;
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  std::optional<int> no_repeat_ngram_size;
  std::optional<std::map<Token, float>> logit_bias;

  std::optional<int> num_beams;
  std::optional<float> length_penalty;
  std::optional<EarlyStopping> early_stopping;

  std::optional<int> logprobs;  // alternatives to report beside each token
  std::optional<bool> echo;
  std::optional<bool> return_token_ids;
  std::optional<bool> skip_special_tokens;
  std::optional<bool> clean_up_tokenization_spaces;

  // Set by front ends, not by request fields.
  bool truncate = false;        // cut a prompt that does not fit, instead of refusing it
  bool split_sentences = true;  // for translation models
  std::optional<bool> chat;     // whether plain text is a user's message; unset follows the model
  std::optional<std::string> system;  // for a chat that does not begin with a system message

  Json template_variables() const;
};

// The names in the table of request fields, those of unsupported features included.
const std::vector<std::string>& request_fields();

// Sets the fields that a JSON object names over those of `defaults`. Null counts as unset and
// other keys are left to the caller. Refuses a wrong type or range by the field's name.
Request parse_request(const Json& fields, const Request& defaults = {});

}  // namespace spillway
