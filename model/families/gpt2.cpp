#include <cmath>

#include "model/families/families.h"

namespace spillway {

void declare_gpt2(const Config& config, const Module& root) {
  Model& model = root.model();
  model.base_prefix = "transformer";
  model.context = config.size("max_position_embeddings", config.size("n_positions", 1024));
  const int width = model.width = config.size("hidden_size", config.size("n_embd", 768));
  const int vocabulary = config.size("vocab_size", 50257);
  const int inner = config.size("n_inner", 4 * width);
  const int depth = config.count("num_hidden_layers", config.count("n_layer", 12));
  const int heads = config.count("num_attention_heads", config.count("n_head", 12));
  const int head_size = divide_width(config, "n_head", width, heads);
  const double epsilon = config.number("layer_norm_epsilon", 1e-5);
  const double scale = config.flag("scale_attn_weights", true) ? 1 / std::sqrt(head_size) : 1;
  const bool scale_by_layer = config.flag("scale_attn_by_inverse_layer_idx", false);
  const NamedActivation activation = parse_activation(
      config, "activation_function", config.text("activation_function", "gelu_new"));

  const Module body = root.child("transformer", "GPT2Model");
  const WeightId tokens = body.embedding("wte", vocabulary, width);
  body.run("wte",
           Embed{.tokens = tokens, .positions = body.embedding("wpe", model.context, width)});
  body.child("drop", "Dropout");

  const Module layers = body.child("h", "ModuleList");
  for (int index = 0; index < depth; ++index) {
    const Module layer = layers.layer(index, "GPT2Block");
    const Module attention = layer.child("attn", "GPT2Attention");
    attention.child("attn_dropout", "Dropout");
    attention.child("resid_dropout", "Dropout");
    layer.run("attn", Attention{
                          .norm = {layer.layer_norm("ln_1", width, epsilon)},
                          .inputs = {attention.conv1d("c_attn", width, 3 * width)},
                          .output = attention.conv1d("c_proj", width, width),
                          .heads = heads,
                          .kv_heads = heads,
                          .head_size = head_size,
                          .scale = static_cast<float>(scale_by_layer ? scale / (index + 1) : scale),
                      });
    const Module mlp = layer.child("mlp", "GPT2MLP");
    mlp.child("dropout", "Dropout");
    layer.run("mlp", FeedForward{
                         .norm = {layer.layer_norm("ln_2", width, epsilon)},
                         .mlp = {.up = mlp.conv1d("c_fc", width, inner),
                                 .activation = mlp.activation("act", activation),
                                 .down = mlp.conv1d("c_proj", inner, width)},
                     });
  }

  body.run("ln_f", Normalize{body.layer_norm("ln_f", width, epsilon)});
  root.head({root.linear("lm_head", width, vocabulary, false)}, {tokens},
            config.flag("tie_word_embeddings", true));
}

}  // namespace spillway
