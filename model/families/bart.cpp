// BART and its relatives: mBART, Marian, and M2M100, which NLLB also is.

#include <algorithm>

#include "model/families/fairseq_layer.h"
#include "model/families/families.h"
#include "model/positions.h"

namespace spillway {
namespace {

enum class Positions { learned, fairseq_sinusoids, marian_sinusoids };

struct Variant {
  std::string name;  // with which its classes in transformers begin
  std::string embedding_class;
  Positions positions = Positions::learned;
  bool norm_after = false;  // otherwise before, and each stack ends with one more
  bool logits_bias = true;
  bool shares_embeddings = true;
  // Defaults for the config:
  int vocabulary = 50265;
  const char* activation = "gelu";
  bool scale_embedding = false;
};

Embed declare_embed(const Config& config, const Variant& variant, const Module& stack,
                    int vocabulary) {
  const int width = stack.model().width;
  const int context = stack.model().context;
  Embed embed{stack.embedding("embed_tokens", vocabulary, width, variant.embedding_class)};
  if (config.flag("scale_embedding", variant.scale_embedding)) {
    embed.scale = static_cast<float>(std::sqrt(width));
  }
  if (variant.positions == Positions::learned) {
    embed.position_offset = 2;
    embed.positions = stack.embedding("embed_positions", context + embed.position_offset, width,
                                      variant.name + "LearnedPositionalEmbedding");
    embed.norm = stack.layer_norm("layernorm_embedding", width);
    return embed;
  }
  const Module table =
      stack.child("embed_positions", variant.name + "SinusoidalPositionalEmbedding");
  if (variant.positions == Positions::marian_sinusoids) {
    embed.positions = table.weight("weight", marian_sinusoids(context, width));
  } else {
    embed.position_offset = config.integer("pad_token_id", 1, 0) + 1;
    const int rows = context + std::max(embed.position_offset, 2);
    embed.positions = table.weight("weights", fairseq_sinusoids(rows, width));
  }
  return embed;
}

// Returns the stack's token embedding.
WeightId declare_stack(const Config& config, const Variant& variant, const Module& body,
                       bool decoder, int vocabulary) {
  const std::string class_name = variant.name + (decoder ? "Decoder" : "Encoder");
  const char* heads_key = decoder ? "decoder_attention_heads" : "encoder_attention_heads";
  if (!decoder && config.has("num_attention_heads")) heads_key = "num_attention_heads";  // an alias
  const int heads = config.count(heads_key, 16);
  const int width = body.model().width;
  const FairseqLayer shape{
      .attention_class = variant.name + "Attention",
      .width = width,
      .inner = config.size(decoder ? "decoder_ffn_dim" : "encoder_ffn_dim", 4096),
      .heads = heads,
      .head_size = divide_width(config, heads_key, width, heads),
      .activation = parse_activation(config, "activation_function",
                                     config.text("activation_function", variant.activation)),
      .norm_after = variant.norm_after,
  };

  const Module stack = body.child(decoder ? "decoder" : "encoder", class_name);
  const Embed embed = declare_embed(config, variant, stack, vocabulary);
  stack.run("embed_tokens", embed);

  const Module layers = stack.child("layers", "ModuleList");
  const int depth = config.count(decoder ? "decoder_layers" : "encoder_layers", 12);
  for (int index = 0; index < depth; ++index) {
    using enum Attention::Kind;
    const Module layer = layers.layer(index, class_name + "Layer");
    shape.attend(layer, "self_attn", decoder ? causal : bidirectional);
    if (decoder) shape.attend(layer, "encoder_attn", cross);
    shape.feed_forward(layer);
  }
  if (!shape.norm_after) stack.run("layer_norm", Normalize{stack.layer_norm("layer_norm", width)});
  return embed.tokens;
}

void declare(const Config& config, const Module& root, const Variant& variant) {
  Model& model = root.model();
  model.base_prefix = "model";
  model.context = config.size("max_position_embeddings", 1024);
  model.width = config.size("d_model", 1024);
  const int sources = config.size("vocab_size", variant.vocabulary);
  const int targets =
      variant.shares_embeddings ? sources : config.size("decoder_vocab_size", sources);

  const Module body = root.child("model", variant.name + "Model");
  const WeightId encoder_tokens = declare_stack(config, variant, body, false, sources);
  root.end_encoder();
  std::vector embeddings{declare_stack(config, variant, body, true, targets)};
  if (variant.shares_embeddings) {
    const WeightId shared = body.embedding("shared", sources, model.width, variant.embedding_class);
    embeddings.insert(embeddings.begin(), {shared, encoder_tokens});
  }

  Linear head = root.linear("lm_head", model.width, targets, false);
  if (variant.logits_bias) {
    const auto zeros = [](std::int64_t, std::span<float> row) { std::ranges::fill(row, 0.0F); };
    head.bias = root.weight("final_logits_bias",
                            {.use = Weight::Use::small, .columns = targets, .compute = zeros});
  }
  root.head({head}, embeddings, config.flag("tie_word_embeddings", true));
}

}  // namespace

void declare_bart(const Config& config, const Module& root) {
  declare(config, root,
          {.name = "Bart", .embedding_class = "BartScaledWordEmbedding", .norm_after = true});
}

void declare_mbart(const Config& config, const Module& root) {
  declare(config, root, {.name = "MBart", .embedding_class = "MBartScaledWordEmbedding"});
}

void declare_marian(const Config& config, const Module& root) {
  declare(config, root,
          {.name = "Marian",
           .embedding_class = "Embedding",
           .positions = Positions::marian_sinusoids,
           .norm_after = true,
           .shares_embeddings = config.flag("share_encoder_decoder_embeddings", true),
           .vocabulary = 58101});
}

void declare_m2m100(const Config& config, const Module& root) {
  declare(config, root,
          {.name = "M2M100",
           .embedding_class = "M2M100ScaledWordEmbedding",
           .positions = Positions::fairseq_sinusoids,
           .logits_bias = false,
           .vocabulary = 128112,
           .activation = "relu",
           .scale_embedding = true});
}

}  // namespace spillway
