// T5, Flan-T5 and mT5.

#include <cmath>

#include "model/families/families.h"

namespace spillway {
namespace {

// Relative positions set no limit of their own. This is sixteen times what T5 was trained on.
constexpr int t5_context = 8192;

struct Variant {
  std::string name;  // with which its classes in transformers begin
  bool scales_outputs = false;
  // Defaults for the config:
  int vocabulary = 0;
  int inner = 0;
  int layers = 0;
  int heads = 0;
  const char* feed_forward = "";
};

class Stack {
 public:
  Stack(const Config& config, const Variant& variant, const Module& root, bool decoder)
      : config_(config),
        variant_(variant),
        stack_(root.child(decoder ? "decoder" : "encoder", variant.name + "Stack")),
        decoder_(decoder),
        width_(root.model().width) {}

  // Returns the stack's token embedding.
  WeightId declare(int vocabulary) {
    const WeightId tokens = stack_.embedding("embed_tokens", vocabulary, width_);
    stack_.run("embed_tokens", Embed{tokens});

    const Module layers = stack_.child("block", "ModuleList");
    int depth = config_.count("num_layers", variant_.layers);
    if (decoder_) depth = config_.count("num_decoder_layers", depth);
    for (int index = 0; index < depth; ++index) {
      using enum Attention::Kind;
      const Module parts =
          layers.layer(index, variant_.name + "Block").child("layer", "ModuleList");
      attend(parts, decoder_ ? causal : bidirectional);
      if (decoder_) attend(parts, cross);
      feed_forward(parts, decoder_ ? "2" : "1");
    }
    stack_.run("final_layer_norm", Normalize{norm(stack_, "final_layer_norm")});
    return tokens;
  }

 private:
  // Every norm has a dropout beside it.
  Norm norm(const Module& owner, const char* name) const {
    owner.child("dropout", "Dropout");
    return owner.rms_norm(name, variant_.name + "LayerNorm", width_,
                          config_.number("layer_norm_epsilon", 1e-6));
  }

  void attend(const Module& parts, Attention::Kind kind) {
    const bool cross = kind == Attention::Kind::cross;
    const char* index = cross ? "1" : "0";
    const Module part =
        parts.child(index, variant_.name + (cross ? "LayerCrossAttention" : "LayerSelfAttention"));
    const Module attention =
        part.child(cross ? "EncDecAttention" : "SelfAttention", variant_.name + "Attention");
    const int heads = config_.count("num_heads", variant_.heads);
    const int head_size = config_.count("d_kv", 64);
    const auto project = [&](const char* name) {
      return attention.linear(name, width_, heads * head_size, false);
    };
    if (!bias_) bias_ = declare_bias(attention, heads);
    parts.run(index, Attention{
                         .kind = kind,
                         .norm = {norm(part, "layer_norm")},
                         .inputs = {project("q"), project("k"), project("v")},
                         .output = attention.linear("o", heads * head_size, width_, false),
                         .heads = heads,
                         .kv_heads = heads,
                         .head_size = head_size,
                         .relative_bias = cross ? std::nullopt : bias_,
                     });
  }

  RelativeBias declare_bias(const Module& attention, int heads) const {
    const int buckets = config_.integer("relative_attention_num_buckets", 32, 4, Config::max_count);
    return {attention.embedding("relative_attention_bias", buckets, heads, "Embedding",
                                Weight::Use::small),
            config_.integer("relative_attention_max_distance", 128, buckets / 2 + 1)};
  }

  void feed_forward(const Module& parts, const char* index) const {
    const std::string kind = config_.text("feed_forward_proj", variant_.feed_forward);
    const bool gated = config_.flag("is_gated_act", kind.starts_with("gated-"));
    const std::string function =
        kind == "gated-gelu" ? "gelu_new" : kind.substr(kind.find('-') + 1);
    const NamedActivation activation = parse_activation(
        config_, config_.has("dense_act_fn") ? "dense_act_fn" : "feed_forward_proj",
        config_.text("dense_act_fn", function));
    const int inner = config_.size("d_ff", variant_.inner);

    const Module part = parts.child(index, variant_.name + "LayerFF");
    const Module dense = part.child(
        "DenseReluDense", variant_.name + (gated ? "DenseGatedActDense" : "DenseActDense"));
    dense.child("dropout", "Dropout");
    FeedForward block{.norm = {norm(part, "layer_norm")}};
    if (gated) block.mlp.gate = dense.linear("wi_0", width_, inner, false);
    block.mlp.up = dense.linear(gated ? "wi_1" : "wi", width_, inner, false);
    block.mlp.activation = dense.activation("act", activation);
    block.mlp.down = dense.linear("wo", inner, width_, false);
    parts.run(index, block);
  }

  const Config& config_;
  const Variant& variant_;
  Module stack_;
  bool decoder_;
  int width_;
  std::optional<RelativeBias> bias_;  // the first layer's, which all use
};

void declare(const Config& config, const Module& root, const Variant& variant) {
  Model& model = root.model();
  model.context = t5_context;
  model.width = config.size("d_model", 512);
  const int vocabulary = config.size("vocab_size", variant.vocabulary);

  const WeightId shared = root.embedding("shared", vocabulary, model.width);
  const WeightId encoder_tokens = Stack(config, variant, root, false).declare(vocabulary);
  root.end_encoder();
  const WeightId decoder_tokens = Stack(config, variant, root, true).declare(vocabulary);

  Head head{root.linear("lm_head", model.width, vocabulary, false)};
  if (variant.scales_outputs) head.scale = static_cast<float>(1 / std::sqrt(model.width));
  root.head(head, {shared, encoder_tokens, decoder_tokens},
            config.flag("tie_word_embeddings", true));
  model.tie_source = "shared.weight";  // transformers ties T5 whatever its config says
}

}  // namespace

void declare_t5(const Config& config, const Module& root) {
  // transformers 4 scales the outputs of a tied head. Version 5 says so in a setting of its own.
  const bool scales =
      config.flag("scale_decoder_outputs", config.flag("tie_word_embeddings", true));
  declare(config, root,
          {.name = "T5",
           .scales_outputs = scales,
           .vocabulary = 32128,
           .inner = 2048,
           .layers = 6,
           .heads = 8,
           .feed_forward = "relu"});
}

void declare_mt5(const Config& config, const Module& root) {
  declare(config, root,
          {.name = "MT5",
           .vocabulary = 250112,
           .inner = 1024,
           .layers = 8,
           .heads = 6,
           .feed_forward = "gated-gelu"});
}

}  // namespace spillway
