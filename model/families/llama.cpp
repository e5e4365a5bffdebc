// Llama and its relatives: Mistral, Qwen2 and Qwen3.

#include <algorithm>
#include <cmath>

#include "model/families/families.h"
#include "model/positions.h"

namespace spillway {
namespace {

struct Variant {
  std::string name;  // as its classes begin
  bool input_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool head_norms = false;
  int window = 0;
  int first_windowed_layer = 0;
  // Fallbacks for the config; 0 follows from the number of heads.
  int vocabulary = 0;
  int inner = 0;
  int positions = 0;
  int kv_heads = 0;
  int head_size = 0;
};

int sliding_window(const Config& config) {
  return config.is_null("sliding_window") ? 0 : config.size("sliding_window", 4096);
}

// The window of each layer.
std::vector<int> layer_windows(const Config& config, const Variant& variant) {
  std::vector<int> windows(config.count("num_hidden_layers", 32));
  const std::vector<std::string> types = config.texts("layer_types");
  if (config.has("layer_types") && types.size() != windows.size()) {
    config.reject("layer_types", "as long as there are layers");
  }
  for (int index = 0; index < std::ssize(windows); ++index) {
    if (types.empty() ? index >= variant.first_windowed_layer
                      : types[index] == "sliding_attention" && variant.window > 0) {
      windows[index] = variant.window;
    } else if (!types.empty() && types[index] != "full_attention") {
      config.not_implemented("layer_types");
    }
  }
  return windows;
}

// All that the layers' attention has in common: everything but weights and windows.
Attention attention_shape(const Config& config, const Variant& variant, Model& model) {
  const int heads = config.count("num_attention_heads", 32);
  const bool all_heads = config.is_null("num_key_value_heads") || variant.kv_heads == 0;
  const int kv_heads = config.count("num_key_value_heads", all_heads ? heads : variant.kv_heads);
  if (heads % kv_heads != 0) config.reject("num_key_value_heads", "a divisor of the query heads");
  int head_size = config.count("head_dim", variant.head_size);
  if (head_size == 0) head_size = divide_width(config, "num_attention_heads", model.width, heads);

  const auto [rope, context] =
      configure_rope(config, head_size, config.size("max_position_embeddings", variant.positions));
  model.context = context;
  return {.heads = heads,
          .kv_heads = kv_heads,
          .head_size = head_size,
          .scale = static_cast<float>(1 / std::sqrt(head_size)),
          .rope = rope};
}

void declare(const Config& config, const Module& root, const Variant& variant) {
  Model& model = root.model();
  model.base_prefix = "model";
  const int width = model.width = config.size("hidden_size", 4096);
  const int vocabulary = config.size("vocab_size", variant.vocabulary);
  const int inner = config.size("intermediate_size", variant.inner);
  const NamedActivation activation =
      parse_activation(config, "hidden_act", config.text("hidden_act", "silu"));
  const auto norm = [&](const Module& owner, const char* name, int size) {
    return owner.rms_norm(name, variant.name + "RMSNorm", size,
                          config.number("rms_norm_eps", 1e-6));
  };
  Attention block = attention_shape(config, variant, model);
  const int queries = block.heads * block.head_size;
  const int keys = block.kv_heads * block.head_size;

  const Module body = root.child("model", variant.name + "Model");
  const WeightId tokens = body.embedding("embed_tokens", vocabulary, width);
  body.run("embed_tokens", Embed{tokens});
  const Module rotary = body.child("rotary_emb", variant.name + "RotaryEmbedding");
  rotary.buffer("inv_freq", block.head_size / 2);
  rotary.buffer("original_inv_freq", block.head_size / 2);

  const Module layers = body.child("layers", "ModuleList");
  for (int index = 0; const int window : layer_windows(config, variant)) {
    const Module layer = layers.layer(index++, variant.name + "DecoderLayer");
    const Module attention = layer.child("self_attn", variant.name + "Attention");
    block.window = window;
    block.norm = {norm(layer, "input_layernorm", width)};
    block.inputs = {attention.linear("q_proj", width, queries, variant.input_bias),
                    attention.linear("k_proj", width, keys, variant.input_bias),
                    attention.linear("v_proj", width, keys, variant.input_bias)};
    if (variant.head_norms) {
      block.query_norm = norm(attention, "q_norm", block.head_size);
      block.key_norm = norm(attention, "k_norm", block.head_size);
    }
    block.output = attention.linear("o_proj", queries, width, variant.output_bias);
    layer.run("self_attn", block);

    const Module mlp = layer.child("mlp", variant.name + "MLP");
    layer.run("mlp", FeedForward{
                         .norm = {norm(layer, "post_attention_layernorm", width)},
                         .mlp = {.gate = mlp.linear("gate_proj", width, inner, variant.mlp_bias),
                                 .up = mlp.linear("up_proj", width, inner, variant.mlp_bias),
                                 .activation = mlp.activation("act_fn", activation),
                                 .down = mlp.linear("down_proj", inner, width, variant.mlp_bias)},
                     });
  }

  // Layers for multi-token prediction follow the model's own.
  for (int extra = 0; extra < config.integer("num_nextn_predict_layers", 0, 0, Config::max_count);
       ++extra) {
    layers.spare(std::to_string(config.count("num_hidden_layers", 32) + extra));
  }

  body.run("norm", Normalize{norm(body, "norm", width)});
  root.head({root.linear("lm_head", width, vocabulary, false)}, {tokens},
            config.flag("tie_word_embeddings", false));
}

Variant qwen(const Config& config, std::string name) {
  return {.name = std::move(name),
          .window = config.flag("use_sliding_window", false) ? sliding_window(config) : 0,
          .first_windowed_layer = config.integer("max_window_layers", 28, 0),
          .vocabulary = 151936,
          .inner = 22016,
          .positions = 32768,
          .kv_heads = 32};
}

}  // namespace

void declare_llama(const Config& config, const Module& root) {
  const bool bias = config.flag("attention_bias", false);
  declare(config, root,
          {.name = "Llama",
           .input_bias = bias,
           .output_bias = bias,
           .mlp_bias = config.flag("mlp_bias", false),
           .vocabulary = 32000,
           .inner = 11008,
           .positions = 2048});
  // Llama has no window. A config that names one anyway is unambiguous only up to that length.
  int& context = root.model().context;
  context = std::min(context, config.size("sliding_window", context));
}

void declare_mistral(const Config& config, const Module& root) {
  declare(config, root,
          {.name = "Mistral",
           .window = sliding_window(config),
           .vocabulary = 32000,
           .inner = 14336,
           .positions = 131072,
           .kv_heads = 8});
}

void declare_qwen2(const Config& config, const Module& root) {
  Variant variant = qwen(config, "Qwen2");
  variant.input_bias = true;
  declare(config, root, variant);
}

void declare_qwen3(const Config& config, const Module& root) {
  Variant variant = qwen(config, "Qwen3");
  variant.input_bias = variant.output_bias = config.flag("attention_bias", false);
  variant.head_norms = true;
  variant.head_size = 128;
  declare(config, root, variant);
}

}  // namespace spillway
