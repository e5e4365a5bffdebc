#include "model/families/fairseq_layer.h"
#include "model/families/families.h"

namespace spillway {

void declare_opt(const Config& config, const Module& root) {
  if (!config.flag("layer_norm_elementwise_affine", true)) {
    config.not_implemented("layer_norm_elementwise_affine");
  }
  Model& model = root.model();
  model.base_prefix = "model";
  model.context = config.size("max_position_embeddings", 2048);
  const int width = model.width = config.size("hidden_size", 768);
  const int token_width = config.size("word_embed_proj_dim", width);
  const int vocabulary = config.size("vocab_size", 50272);
  const int heads = config.count("num_attention_heads", 12);
  const FairseqLayer shape{
      .attention_class = "OPTAttention",
      .width = width,
      .inner = config.size("ffn_dim", 3072),
      .heads = heads,
      .head_size = divide_width(config, "num_attention_heads", width, heads),
      .activation = parse_activation(config, "activation_function",
                                     config.text("activation_function", "relu")),
      .norm_after = !config.flag("do_layer_norm_before", true),
      .bias = config.flag("enable_bias", true),
  };

  const Module decoder = root.child("model", "OPTModel").child("decoder", "OPTDecoder");
  Embed embed{.tokens = decoder.embedding("embed_tokens", vocabulary, token_width),
              .position_offset = 2};
  if (token_width != width) embed.project = decoder.linear("project_in", token_width, width, false);
  embed.positions = decoder.embedding("embed_positions", model.context + embed.position_offset,
                                      width, "OPTLearnedPositionalEmbedding");
  decoder.run("embed_tokens", embed);

  const Module layers = decoder.child("layers", "ModuleList");
  for (int index = 0; index < config.count("num_hidden_layers", 12); ++index) {
    const Module layer = layers.layer(index, "OPTDecoderLayer");
    shape.attend(layer, "self_attn", Attention::Kind::causal);
    shape.feed_forward(layer);
  }

  if (config.flag("_remove_final_layer_norm", false)) {
    decoder.spare("final_layer_norm");
  } else if (!shape.norm_after) {
    decoder.run("final_layer_norm", Normalize{decoder.layer_norm("final_layer_norm", width)});
  }
  if (token_width != width) {
    decoder.run("project_out", Project{decoder.linear("project_out", width, token_width, false)});
  }
  root.head({root.linear("lm_head", token_width, vocabulary, false)}, {embed.tokens},
            config.flag("tie_word_embeddings", true));
}

}  // namespace spillway
