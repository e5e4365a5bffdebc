// Qwen3 with a mixture of experts in place of some or all of its MLPs.

#include <fmt/format.h>

#include <algorithm>

#include "model/families/decoder.h"
#include "model/families/families.h"

namespace spillway {
namespace {

constexpr int max_experts_in_all_layers = 1 << 16;

int count_experts(const Config& config, int layers) {
  // transformers 5 writes the first of these keys, and transformers 4 the second.
  const char* key = config.has("num_local_experts") ? "num_local_experts" : "num_experts";
  const int maximum = std::min(Config::max_count, max_experts_in_all_layers / layers);
  const int experts = config.integer(key, 128, 0);
  if (experts > maximum) config.reject(key, fmt::format("at most {}", maximum));
  return experts;
}

MixtureOfExperts mixture(const Config& config, const Decoder& decoder, const Module& layer,
                         int experts) {
  const Module module = layer.child("mlp", "Qwen3MoeSparseMoeBlock");
  const Weight router{.rows = experts, .columns = decoder.width(), .is_sensitive = true};
  MixtureOfExperts block{
      .norm = decoder.norm(layer, "post_attention_layernorm"),
      .router = {module.child("gate", "Qwen3MoeTopKRouter").weight("weight", router)},
      .top_k = config.count("num_experts_per_tok", 8),
      .normalize_top_k = config.flag("norm_topk_prob", false)};
  if (block.top_k > experts) config.reject("num_experts_per_tok", "at most the number of experts");

  // Checkpoints have a module for each expert, although transformers 5 fuses them as it loads.
  const Module list = module.child("experts", "Qwen3MoeExperts");
  const int inner = config.size("moe_intermediate_size", 768);
  for (int index = 0; index < experts; ++index) {
    block.experts.push_back(decoder.mlp(list, std::to_string(index), inner));
  }
  return block;
}

}  // namespace

void declare_qwen3_moe(const Config& config, const Module& root) {
  const bool bias = config.flag("attention_bias", false);
  Decoder decoder(config, root.child("model", "Qwen3MoeModel"),
                  {.name = "Qwen3Moe",
                   .input_bias = bias,
                   .output_bias = bias,
                   .head_norms = true,
                   .vocabulary = 151936,
                   .width = 2048,
                   .inner = 6144,
                   .layers = 24,
                   .kv_heads = 4,
                   .context = 32768});
  const int experts = count_experts(config, decoder.layers());
  const int sparse_step = config.count("decoder_sparse_step", 1);
  const std::vector<int> dense_layers = config.integers("mlp_only_layers");
  // Unlike Qwen3, it has a window in all layers or in none.
  const int window = config.flag("use_sliding_window", false) ? sliding_window(config) : 0;
  if (decoder.windows(window, [](int) { return true; }) != std::vector(decoder.layers(), window)) {
    config.not_implemented("layer_types");
  }

  decoder.use_one_rope();
  decoder.embed();
  for (int index = 0; index < decoder.layers(); ++index) {
    const Module layer = decoder.layer(index);
    layer.run("self_attn", decoder.attention(layer, window));
    const bool sparse = experts > 0 && (index + 1) % sparse_step == 0 &&
                        std::ranges::count(dense_layers, index) == 0;
    layer.run("mlp", sparse ? Operation(mixture(config, decoder, layer, experts))
                            : decoder.feed_forward(layer, "post_attention_layernorm"));
  }
  decoder.finish(root, config.flag("tie_word_embeddings", false));
}

}  // namespace spillway
