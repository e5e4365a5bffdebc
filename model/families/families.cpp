#include "model/families/families.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <ranges>

namespace spillway {
namespace {

using Declare = void (*)(const Config&, const Module&);

Declare find_family(const Config& config) {
  static const std::map<std::string, Declare> families{
      {"bart", declare_bart},
      {"gemma3", declare_gemma3},
      {"gemma3_text", declare_gemma3_text},
      {"gpt2", declare_gpt2},
      {"llama", declare_llama},
      {"m2m_100", declare_m2m100},
      {"marian", declare_marian},
      {"mbart", declare_mbart},
      {"mistral", declare_mistral},
      {"mt5", declare_mt5},
      {"opt", declare_opt},
      {"qwen2", declare_qwen2},
      {"qwen3", declare_qwen3},
      {"qwen3_moe", declare_qwen3_moe},
      {"t5", declare_t5},
  };
  const auto found = families.find(config.text("model_type", ""));
  if (found != families.end()) return found->second;
  config.reject("model_type", fmt::format("an architecture that Spillway knows: {}",
                                          fmt::join(std::views::keys(families), ", ")));
}

void refuse_other_arithmetic(const Config& config, const Model& model) {
  for (const char* key :
       {"quantization_config", "compression_config", "per_layer_config", "transformers_weights"}) {
    if (config.has(key)) config.not_implemented(key);
  }
  if (config.number("num_kv_shared_layers", 0) > 0) config.not_implemented("num_kv_shared_layers");
  if (config.flag("add_cross_attention", false)) config.not_implemented("add_cross_attention");
  if (!config.flag("is_causal", true)) config.not_implemented("is_causal");
  if (config.flag("is_encoder_decoder", model.has_encoder()) != model.has_encoder()) {
    config.not_implemented("is_encoder_decoder");
  }
  for (const std::string& name : config.texts("architectures")) {
    if (name.ends_with("Classification") || name.ends_with("QuestionAnswering") ||
        name.ends_with("EncoderModel")) {
      config.reject("architectures", "a model that generates text");
    }
  }
}

// Chunked attention and Qwen's dual chunk attention equal plain attention up to this length.
int plain_attention_context(const Config& config) {
  const int context = config.size("attention_chunk_size", Config::max_size);
  if (!config.has("dual_chunk_attention_config")) return context;
  const Config dual = config.section("dual_chunk_attention_config");
  const int chunk = dual.size("chunk_size", 8192);
  const int key_period =
      chunk - dual.integer("local_size", std::min(1024, chunk - 1), 0, chunk - 1);
  // Query positions are clamped past the chunk, distances are changed from the third period of
  // keys on, and scores are scaled past the trained context.
  const int trained = dual.integer("original_max_position_embeddings", 0, 0);
  return std::min({context, chunk, 2 * key_period, trained > 0 ? trained : chunk});
}

}  // namespace

Architecture declare_architecture(const Config& config, std::vector<WeightId> tied_ids) {
  Architecture architecture{.config = config, .tied_ids = std::move(tied_ids)};
  find_family(config)(config, Module(architecture));
  architecture.model.family = config.text("model_type", "");
  Model& model = architecture.model;
  for (const Config& part :
       {config, model.towers.empty() ? config : config.section("text_config")}) {
    refuse_other_arithmetic(part, model);
    model.context = std::min(model.context, plain_attention_context(part));
  }
  return architecture;
}

}  // namespace spillway
