// Gemma 3's text model, alone or inside the wrapper that adds a vision tower.

#include <cmath>

#include "model/families/decoder.h"
#include "model/families/families.h"
#include "model/positions.h"

namespace spillway {
namespace {

// Windowed and full layers each have a rope, and `rope_scaling` applies only to the full ones.
// Scaling never adds to the context length, which `max_position_embeddings` already states.
Rope layer_rope(const Config& config, bool windowed, int head_size, int context) {
  const Config by_type = config.section("rope_parameters");
  if (by_type.has("rope_type") || by_type.has("rope_theta")) {
    config.reject("rope_parameters", "divided into full_attention and sliding_attention");
  }
  const Config own = by_type.section(windowed ? "sliding_attention" : "full_attention");
  const double theta = windowed ? rope_theta(config, "rope_local_base_freq", 1e4)
                                : rope_theta(config, "rope_theta", 1e6);
  const bool scaled = !windowed && config.has("rope_scaling");
  return configure_rope(config, scaled ? config.section("rope_scaling") : own,
                        rope_theta(own, "rope_theta", theta), head_size, context)
      .rope;
}

void declare(const Config& config, const Module& root, const Module& body, bool tied) {
  for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping"}) {
    if (config.has(key)) config.not_implemented(key);
  }
  if (config.flag("use_bidirectional_attention", false)) {
    config.not_implemented("use_bidirectional_attention");
  }
  const bool bias = config.flag("attention_bias", false);
  Decoder decoder(config, body,
                  {.name = "Gemma3",
                   .input_bias = bias,
                   .output_bias = bias,
                   .head_norms = true,
                   .norm_offset = 1,
                   .activation_key = "hidden_activation",
                   .activation = "gelu_pytorch_tanh",
                   .vocabulary = 262208,
                   .width = 2304,
                   .inner = 9216,
                   .layers = 26,
                   .heads = 8,
                   .kv_heads = 4,
                   .head_size = 256,
                   .context = 131072});
  const double score_divisor = config.number("query_pre_attn_scalar", 256);
  if (score_divisor == 0) config.reject("query_pre_attn_scalar", "above 0");
  const int period = config.count("sliding_window_pattern", 6);
  const auto is_windowed = [&](int index) {
    if (config.is_null("sliding_window")) config.reject("sliding_window", "a number of tokens");
    return (index + 1) % period != 0;
  };

  decoder.embed(static_cast<float>(std::sqrt(decoder.width())), "Gemma3TextScaledWordEmbedding");
  body.buffer("embed_tokens.embed_scale", 1);
  for (int index = 0; const int window : decoder.windows(sliding_window(config), is_windowed)) {
    const Module layer = decoder.layer(index++);
    Attention attention = decoder.attention(layer, window);
    attention.scale = static_cast<float>(1 / std::sqrt(score_divisor));
    attention.rope = layer_rope(config, window > 0, decoder.head_size(), root.model().context);
    decoder.rope_buffers(window > 0 ? "sliding_attention_" : "full_attention_");
    attention.norm.output = decoder.norm(layer, "post_attention_layernorm");
    layer.run("self_attn", attention);

    FeedForward mlp = decoder.feed_forward(layer, "pre_feedforward_layernorm");
    mlp.norm.output = decoder.norm(layer, "post_feedforward_layernorm");
    layer.run("mlp", mlp);
  }
  decoder.finish(root, tied);
}

}  // namespace

void declare_gemma3_text(const Config& config, const Module& root) {
  declare(config, root, root.child("model", "Gemma3TextModel"),
          config.flag("tie_word_embeddings", true));
}

void declare_gemma3(const Config& config, const Module& root) {
  const Module wrapper = root.child("model", "Gemma3Model");
  wrapper.tower("vision_tower", "SiglipVisionModel");
  wrapper.tower("multi_modal_projector", "Gemma3MultiModalProjector");
  root.also_stored_as("model.language_model", "language_model.model");
  root.also_stored_as("lm_head", "language_model.lm_head");
  declare(config.section("text_config"), root, wrapper.child("language_model", "Gemma3TextModel"),
          config.flag("tie_word_embeddings", true));
}

}  // namespace spillway
