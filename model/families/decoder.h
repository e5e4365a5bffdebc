#pragma once

#include <functional>
#include <string>
#include <vector>

#include "model/builder.h"
#include "model/config.h"

namespace spillway {

// How a family differs from Llama.
struct DecoderVariant {
  std::string name;  // with which its classes in transformers begin
  bool input_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool head_norms = false;
  float norm_offset = 0;
  const char* activation_key = "hidden_act";

  // Defaults for the config. A 0 is derived from the number of heads.
  const char* activation = "silu";
  int vocabulary = 32000;
  int width = 4096;
  int inner = 11008;
  int layers = 32;
  int heads = 32;
  int kv_heads = 0;
  int head_size = 0;
  int context = 2048;
};

// Declares the modules that Llama and the later decoder-only families have in common, under the
// names that they all use. A family calls `embed`, declares each layer, and calls `finish`.
class Decoder {
 public:
  // `body` is the module that holds the embedding and the layers.
  Decoder(const Config& config, const Module& body, DecoderVariant variant);

  int width() const { return body_.model().width; }
  int head_size() const { return attention_.head_size; }
  int layers() const { return config_.count("num_hidden_layers", variant_.layers); }

  // By layer: `window` or 0. `layer_types` decides if the config has it, and otherwise
  // `by_default`.
  std::vector<int> windows(int window, const std::function<bool(int layer)>& by_default) const;
  // One rope for all layers, which also sets the context length.
  void use_one_rope();
  // Declares the buffers of one rope. Their names begin with `prefix`.
  void rope_buffers(const std::string& prefix) const;

  void embed(float scale = 1, std::string_view class_name = "Embedding");
  Module layer(int index) const;
  Norm norm(const Module& owner, std::string_view name) const;
  // A layer's `input_layernorm` and `self_attn`.
  Attention attention(const Module& layer, int window) const;
  // A layer's `mlp`, after the norm of this name.
  FeedForward feed_forward(const Module& layer, std::string_view norm_name) const;
  Mlp mlp(const Module& owner, std::string_view name, int inner) const;
  // The final norm, and `lm_head` below `root`.
  void finish(const Module& root, bool tied) const;

 private:
  Norm norm(const Module& owner, std::string_view name, int size) const;
  int vocabulary() const { return config_.size("vocab_size", variant_.vocabulary); }

  Config config_;
  DecoderVariant variant_;
  Module body_;
  Module layers_;
  Attention attention_;  // what every layer's has: no weights, and no window
  WeightId tokens_ = -1;
};

// `sliding_window`, or 0 if that is null.
int sliding_window(const Config& config);

}  // namespace spillway
