#include "coordinator/requests/checkpoint_settings.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/python_json.h"

namespace spillway {
namespace {

constexpr float banned = -std::numeric_limits<float>::infinity();

void refuse_unimplemented(const Json& generation, bool samples) {
  const auto allow_only = [&](std::string_view name, const Json& neutral) {
    const Json& value = field(generation, name);
    if (value.empty() || value == neutral) return;
    refuse("`{}` is not implemented; remove it to run without it", name);
  };
  for (const char* name :
       {"constraints", "dola_layers", "exponential_decay_length_penalty", "force_words_ids",
        "forced_decoder_ids", "max_time", "watermarking_config"}) {
    allow_only(name, nullptr);
  }
  for (const char* name : {"encoder_repetition_penalty", "guidance_scale", "num_beam_groups"}) {
    allow_only(name, 1);
  }
  allow_only("encoder_no_repeat_ngram_size", 0);
  allow_only("penalty_alpha", 0);
  allow_only("token_healing", false);
  if (!samples) return;
  allow_only("epsilon_cutoff", 0);
  allow_only("eta_cutoff", 0);
  allow_only("top_h", nullptr);
  allow_only("typical_p", 1);
}

Request read_defaults(const Json& generation, bool samples) {
  Json fields = {{"min_tokens", field(generation, "min_new_tokens")},
                 {"stop", field(generation, "stop_strings")},
                 {"n", field(generation, "num_return_sequences")}};
  for (const char* name : {"top_p", "top_k", "min_p", "repetition_penalty", "no_repeat_ngram_size",
                           "num_beams", "length_penalty", "early_stopping"}) {
    fields[name] = field(generation, name);
  }
  Request defaults = parse_request(fields);
  // Read apart: beams and a temperature are in conflict only if a request leaves both in force.
  defaults.temperature =
      parse_request({{"temperature", field(generation, "temperature")}}).temperature;
  // transformers leaves its own default out of the files that it saves.
  if (samples && !defaults.top_k) defaults.top_k = 50;
  return defaults;
}

class TokenReader {
 public:
  explicit TokenReader(int vocabulary) : vocabulary_(vocabulary) {}

  // Of null, one id or a list.
  std::vector<Token> list(const Json& ids) const {
    std::vector<Token> tokens;
    for (const Json& id : ids) {
      if (!id.is_number_integer() || id < 0 || id >= vocabulary_) {
        refuse("token {} is not among the model's {}", id.dump(), vocabulary_);
      }
      tokens.push_back(id.get<Token>());
    }
    return tokens;
  }

  std::optional<Token> first(const Json& ids) const {
    const auto tokens = list(ids);
    return tokens.empty() ? std::nullopt : std::optional(tokens.front());
  }

  // Configs often inherit ids from a larger vocabulary. The model never produces those.
  std::vector<Token> known(const Json& ids) const {
    std::vector<Token> tokens;
    for (const Json& id : ids) {
      if (id >= 0 && id < vocabulary_) tokens.push_back(id.get<Token>());
    }
    return tokens;
  }

 private:
  int vocabulary_;
};

std::vector<PhraseBias> read_biases(const Json& generation, const TokenReader& tokens,
                                    const std::vector<Token>& end_tokens) {
  std::vector<PhraseBias> biases;
  for (const Json& pair : field(generation, "sequence_bias")) {
    const auto bias = pair.at(1).get<float>();
    if (bias != banned && !std::isfinite(bias)) {
      refuse("`sequence_bias` holds {}, but a bias must be a number or -Infinity", bias);
    }
    biases.push_back({tokens.list(pair.at(0)), bias});
  }
  for (const Json& ids : field(generation, "bad_words_ids")) {
    auto phrase = tokens.list(ids);
    if (phrase.size() == 1 && std::ranges::count(end_tokens, phrase.front()) > 0) continue;
    biases.push_back({std::move(phrase), banned});
  }
  for (const Token token : tokens.known(field(generation, "suppress_tokens"))) {
    biases.push_back({{token}, banned});
  }
  std::erase_if(biases, [](const PhraseBias& bias) { return bias.tokens.empty(); });
  return biases;
}

CheckpointSettings parse(const Json& generation, const Json& config, const TokenReader& tokens) {
  const auto from_either = [&](std::string_view name) -> const Json& {
    return field(field(generation, name).is_null() ? config : generation, name);
  };
  CheckpointSettings settings;
  settings.samples = field(generation, "do_sample") == true;
  refuse_unimplemented(generation, settings.samples);
  settings.defaults = read_defaults(generation, settings.samples);
  if (const Json& length = field(generation, "min_length"); !length.is_null()) {
    settings.min_length = length.get<int>();
  }

  settings.end_tokens = tokens.known(from_either("eos_token_id"));
  settings.bos_token = tokens.first(tokens.known(from_either("bos_token_id")));
  settings.decoder_start = tokens.first(from_either("decoder_start_token_id"));
  settings.forced_first = tokens.first(field(generation, "forced_bos_token_id"));
  if (field(generation, "force_bos_token_to_be_generated") == true) {
    settings.forced_first = settings.bos_token;
  }
  settings.forced_last = tokens.first(field(generation, "forced_eos_token_id"));

  settings.biases = read_biases(generation, tokens, settings.end_tokens);
  settings.banned_first = tokens.known(field(generation, "begin_suppress_tokens"));
  settings.renormalize = field(generation, "renormalize_logits") == true;
  return settings;
}

// transformers' translation pipeline writes a task's parameters over the generation config.
void read_translation_tasks(const Json& generation, const Json& config, const TokenReader& tokens,
                            CheckpointSettings& settings) {
  constexpr std::string_view opening = "translation_";
  constexpr std::string_view middle = "_to_";
  for (const auto& [group, parameters] : field(config, "task_specific_params").items()) {
    const std::size_t to = group.find(middle, opening.size());
    const Json& prefix = field(parameters, "prefix");
    if (!group.starts_with(opening) || to == std::string::npos || !prefix.is_string()) continue;
    Json merged = generation;
    merged.update(parameters);
    settings.translation_tasks[{group.substr(opening.size(), to - opening.size()),
                                group.substr(to + middle.size())}] = {
        prefix.get<std::string>(),
        std::make_shared<const CheckpointSettings>(parse(merged, config, tokens))};
  }
}

// A multimodal wrapper takes the settings that it lacks from its text model.
Json with_text_config(Json config) {
  const Json text = field(config, "text_config");
  if (!text.is_object()) return config;
  for (const auto& [name, value] : text.items()) {
    if (field(config, name).is_null()) config[name] = value;
  }
  return config;
}

}  // namespace

CheckpointSettings parse_checkpoint_settings(const Json& generation, const Json& config,
                                             int vocabulary) {
  try {
    const TokenReader tokens(vocabulary);
    CheckpointSettings settings = parse(generation, config, tokens);
    read_translation_tasks(generation, config, tokens, settings);
    return settings;
  } catch (const std::exception& error) {
    refuse("in the checkpoint's generation settings: {}", error.what());
  }
}

CheckpointSettings read_checkpoint_settings(const Model& model) {
  if (model.folder.empty()) return {};
  const Json config = with_text_config(read_python_json(model.folder / "config.json"));
  const auto own_file = model.folder / "generation_config.json";
  return parse_checkpoint_settings(
      std::filesystem::exists(own_file) ? read_python_json(own_file) : config, config,
      model.vocabulary);
}

}  // namespace spillway
