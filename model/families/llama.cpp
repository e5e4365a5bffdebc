// Llama and its relatives: Mistral, Qwen2 and Qwen3.

#include <algorithm>

#include "model/families/decoder.h"
#include "model/families/families.h"

namespace spillway {
namespace {

void declare(const Config& config, const Module& root, const DecoderVariant& variant,
             int window = 0, int first_windowed_layer = 0) {
  Decoder decoder(config, root.child("model", variant.name + "Model"), variant);
  decoder.use_one_rope();
  decoder.embed();
  const auto is_windowed = [&](int index) { return index >= first_windowed_layer; };
  for (int index = 0; const int own_window : decoder.windows(window, is_windowed)) {
    const Module layer = decoder.layer(index++);
    layer.run("self_attn", decoder.attention(layer, own_window));
    layer.run("mlp", decoder.feed_forward(layer, "post_attention_layernorm"));
  }
  decoder.finish(root, config.flag("tie_word_embeddings", false));
}

void declare_qwen(const Config& config, const Module& root, DecoderVariant variant) {
  variant.vocabulary = 151936;
  variant.inner = 22016;
  variant.kv_heads = 32;
  variant.context = 32768;
  declare(config, root, variant,
          config.flag("use_sliding_window", false) ? sliding_window(config) : 0,
          config.integer("max_window_layers", 28, 0));
}

}  // namespace

void declare_llama(const Config& config, const Module& root) {
  const bool bias = config.flag("attention_bias", false);
  declare(config, root,
          {.name = "Llama",
           .input_bias = bias,
           .output_bias = bias,
           .mlp_bias = config.flag("mlp_bias", false)});
  // Llama has no window. A config that names one anyway is unambiguous only up to that length.
  int& context = root.model().context;
  context = std::min(context, config.size("sliding_window", context));
}

void declare_mistral(const Config& config, const Module& root) {
  declare(config, root, {.name = "Mistral", .inner = 14336, .kv_heads = 8, .context = 131072},
          sliding_window(config));
}

void declare_qwen2(const Config& config, const Module& root) {
  declare_qwen(config, root, {.name = "Qwen2", .input_bias = true});
}

void declare_qwen3(const Config& config, const Module& root) {
  const bool bias = config.flag("attention_bias", false);
  declare_qwen(config, root,
               {.name = "Qwen3",
                .input_bias = bias,
                .output_bias = bias,
                .head_norms = true,
                .head_size = 128});
}

}  // namespace spillway
