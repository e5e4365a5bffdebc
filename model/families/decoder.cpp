#include "model/families/decoder.h"

#include <cmath>
#include <utility>

#include "model/positions.h"

namespace spillway {

int sliding_window(const Config& config) {
  return config.is_null("sliding_window") ? 0 : config.size("sliding_window", 4096);
}

Decoder::Decoder(const Config& config, const Module& body, DecoderVariant variant)
    : config_(config),
      variant_(std::move(variant)),
      body_(body),
      layers_(body.child("layers", "ModuleList")) {
  Model& model = body.model();
  model.base_prefix = "model";
  model.width = config.size("hidden_size", variant_.width);
  model.context = config.size("max_position_embeddings", variant_.context);

  const int heads = config.count("num_attention_heads", variant_.heads);
  const bool all_heads = config.is_null("num_key_value_heads") || variant_.kv_heads == 0;
  const int kv_heads = config.count("num_key_value_heads", all_heads ? heads : variant_.kv_heads);
  if (heads % kv_heads != 0) config.reject("num_key_value_heads", "a divisor of the query heads");
  int head_size = config.count("head_dim", variant_.head_size);
  if (head_size == 0) head_size = divide_width(config, "num_attention_heads", model.width, heads);
  attention_ = {.heads = heads,
                .kv_heads = kv_heads,
                .head_size = head_size,
                .scale = static_cast<float>(1 / std::sqrt(head_size))};
}

std::vector<int> Decoder::windows(int window, const std::function<bool(int)>& by_default) const {
  std::vector<int> windows(layers());
  const std::vector<std::string> types = config_.texts("layer_types");
  if (config_.has("layer_types") && types.size() != windows.size()) {
    config_.reject("layer_types", "a list with one entry for each layer");
  }
  for (int index = 0; index < std::ssize(windows); ++index) {
    if (types.empty() ? by_default(index) : types[index] == "sliding_attention" && window > 0) {
      windows[index] = window;
    } else if (!types.empty() && types[index] != "full_attention") {
      config_.not_implemented("layer_types");
    }
  }
  return windows;
}

void Decoder::use_one_rope() {
  int& context = body_.model().context;
  const ScaledRope scaled = configure_rope(config_, head_size(), context);
  attention_.rope = scaled.rope;
  context = scaled.context;
  rope_buffers("");
}

void Decoder::rope_buffers(const std::string& prefix) const {
  const Module rotary = body_.child("rotary_emb", variant_.name + "RotaryEmbedding");
  rotary.buffer(prefix + "inv_freq", head_size() / 2);
  rotary.buffer(prefix + "original_inv_freq", head_size() / 2);
}

void Decoder::embed(float scale, std::string_view class_name) {
  tokens_ = body_.embedding("embed_tokens", vocabulary(), width(), class_name);
  body_.run("embed_tokens", Embed{tokens_, scale});
}

Module Decoder::layer(int index) const {
  return layers_.layer(index, variant_.name + "DecoderLayer");
}

Norm Decoder::norm(const Module& owner, std::string_view name) const {
  return norm(owner, name, width());
}

Norm Decoder::norm(const Module& owner, std::string_view name, int size) const {
  return owner.rms_norm(name, variant_.name + "RMSNorm", size, config_.number("rms_norm_eps", 1e-6),
                        variant_.norm_offset);
}

Attention Decoder::attention(const Module& layer, int window) const {
  Attention block = attention_;
  const int queries = block.heads * block.head_size;
  const int keys = block.kv_heads * block.head_size;
  const Module module = layer.child("self_attn", variant_.name + "Attention");
  block.window = window;
  block.norm = {norm(layer, "input_layernorm")};
  block.inputs = {module.linear("q_proj", width(), queries, variant_.input_bias),
                  module.linear("k_proj", width(), keys, variant_.input_bias),
                  module.linear("v_proj", width(), keys, variant_.input_bias)};
  if (variant_.head_norms) {
    block.query_norm = norm(module, "q_norm", block.head_size);
    block.key_norm = norm(module, "k_norm", block.head_size);
  }
  block.output = module.linear("o_proj", queries, width(), variant_.output_bias);
  return block;
}

FeedForward Decoder::feed_forward(const Module& layer, std::string_view norm_name) const {
  return {.norm = {norm(layer, norm_name)},
          .mlp = mlp(layer, "mlp", config_.size("intermediate_size", variant_.inner))};
}

Mlp Decoder::mlp(const Module& owner, std::string_view name, int inner) const {
  const char* key = variant_.activation_key;
  const NamedActivation activation =
      parse_activation(config_, key, config_.text(key, variant_.activation));
  const Module module = owner.child(name, variant_.name + "MLP");
  return {.gate = module.linear("gate_proj", width(), inner, variant_.mlp_bias),
          .up = module.linear("up_proj", width(), inner, variant_.mlp_bias),
          .activation = module.activation("act_fn", activation),
          .down = module.linear("down_proj", inner, width(), variant_.mlp_bias)};
}

void Decoder::finish(const Module& root, bool tied) const {
  // Layers for multi-token prediction follow the model's own.
  const int extra_layers = config_.integer("num_nextn_predict_layers", 0, 0, Config::max_count);
  for (int extra = 0; extra < extra_layers; ++extra)
    layers_.spare(std::to_string(layers() + extra));

  body_.run("norm", Normalize{norm(body_, "norm")});
  root.head({root.linear("lm_head", width(), vocabulary(), false)}, {tokens_}, tied);
}

}  // namespace spillway
