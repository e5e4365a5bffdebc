#include <gmock/gmock.h>

#include <set>

#include "base/error.h"
#include "model/model.h"

namespace spillway {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Model describe(std::string_view type, std::string_view settings = "") {
  return describe_config(
      fmt::format(R"({{"model_type": "{}"{}{}}})", type, settings.empty() ? "" : ",", settings));
}

std::int64_t parameters(const Model& model) {
  std::int64_t count = 0;
  for (const Weight& weight : model.weights) count += weight.compute ? 0 : weight.count();
  return count;
}

const Attention& first_attention(const Model& model) {
  return std::get<Attention>(model.blocks[1].operation);
}

std::vector<int> windows(const Model& model) {
  std::vector<int> all;
  for (const Block& block : model.blocks) {
    if (const auto* attention = std::get_if<Attention>(&block.operation)) {
      all.push_back(attention->window);
    }
  }
  return all;
}

TEST(Families, HaveThePublishedNumbersOfParameters) {
  EXPECT_EQ(parameters(describe("m2m_100", R"("gradient_checkpointing": null)")), 483'905'536);
  EXPECT_EQ(parameters(describe("m2m_100", R"("d_model": 4096, "encoder_layers": 24,
      "decoder_layers": 24, "encoder_ffn_dim": 16384, "decoder_ffn_dim": 16384)")),
            11'802'198'016);
  EXPECT_EQ(parameters(describe("opt", R"("hidden_size": 1024, "num_hidden_layers": 24,
      "ffn_dim": 4096, "num_attention_heads": 16, "word_embed_proj_dim": 512,
      "do_layer_norm_before": false)")),
            331'196'416);
  EXPECT_EQ(parameters(describe("qwen2", R"("hidden_size": 1024, "num_hidden_layers": 24,
      "intermediate_size": 2816, "num_attention_heads": 16, "num_key_value_heads": 16,
      "tie_word_embeddings": true)")),
            463'987'712);
}

TEST(Families, TieFourNamesToM2M100sEmbedding) {
  const Model model = describe("m2m_100");
  const Weight& embedding = model.weights[std::get<Embed>(model.blocks[0].operation).tokens];
  EXPECT_THAT(embedding.names,
              ElementsAre("model.shared.weight", "model.encoder.embed_tokens.weight",
                          "model.decoder.embed_tokens.weight", "lm_head.weight"));
  EXPECT_EQ(embedding.use, Weight::Use::matrix);
}

TEST(Families, ScaleT5sHeadAsEitherVersionOfTransformersSays) {
  const auto scale = [](const char* type, const char* settings) {
    return std::get<Head>(describe(type, settings).blocks.back().operation).scale;
  };
  EXPECT_EQ(scale("t5", R"("d_model": 64)"), 0.125F);
  EXPECT_EQ(scale("t5", R"("tie_word_embeddings": false)"), 1);
  EXPECT_EQ(scale("t5", R"("tie_word_embeddings": true, "scale_decoder_outputs": false)"), 1);
  EXPECT_EQ(scale("mt5", ""), 1);
}

TEST(Families, ReadRopeAsEitherVersionOfTransformersWritesIt) {
  const Model old = describe("qwen2", R"("rope_theta": 1e6,
      "rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 32768})");
  const Model current = describe("qwen2", R"("rope_scaling": null, "rope_parameters":
      {"rope_type": "yarn", "rope_theta": 1e6, "factor": 4.0})");
  EXPECT_EQ(first_attention(old).rope, first_attention(current).rope);
  EXPECT_NE(first_attention(old).rope,
            first_attention(describe("qwen2", R"("rope_theta": 1e6)")).rope);
  EXPECT_EQ(old.context, 131072);
}

TEST(Families, KeepTheContextThatLlama3States) {
  EXPECT_EQ(describe("llama", R"("max_position_embeddings": 131072, "rope_scaling": {
      "rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
      "original_max_position_embeddings": 8192})")
                .context,
            131072);
}

TEST(Families, ApplyAWindowOnlyWhereTheConfigSwitchesItOn) {
  const auto of = [](const char* type, const std::string& settings) {
    return windows(describe(type, R"("num_hidden_layers": 2, )" + settings));
  };
  EXPECT_THAT(of("mistral", R"("head_dim": null)"), ElementsAre(4096, 4096));
  EXPECT_THAT(of("mistral", R"("sliding_window": null)"), ElementsAre(0, 0));
  EXPECT_THAT(of("qwen2", R"("sliding_window": 9, "max_window_layers": 1)"), ElementsAre(0, 0));
  EXPECT_THAT(
      of("qwen2", R"("sliding_window": 9, "max_window_layers": 1, "use_sliding_window": true)"),
      ElementsAre(0, 9));
  EXPECT_THAT(of("qwen3", R"("sliding_window": 9, "use_sliding_window": true,
                             "layer_types": ["sliding_attention", "full_attention"])"),
              ElementsAre(9, 0));
}

TEST(Families, GiveGemma3ItsPublishedWindowsRopesAndContextLength) {
  const Model model = describe("gemma3", R"("text_config": {"num_hidden_layers": 7,
      "sliding_window": 1024, "rope_scaling": {"rope_type": "linear", "factor": 8.0}})");
  EXPECT_THAT(windows(model), ElementsAre(1024, 1024, 1024, 1024, 1024, 0, 1024));
  EXPECT_EQ(first_attention(model).rope->frequencies[0], 1);
  EXPECT_EQ(std::get<Attention>(model.blocks[11].operation).rope->frequencies[0], 0.125F);
  EXPECT_EQ(model.context, 131072);
}

TEST(Families, QuantiseExpertsButNotTheirRouter) {
  const Model model = describe("qwen3_moe", R"("num_hidden_layers": 1)");
  const auto& block = std::get<MixtureOfExperts>(model.blocks[2].operation);
  const Precision int4(DType::bfloat16, Quantization::int4);
  EXPECT_FALSE(model.weights[block.router.weight].held(int4).quantized());
  EXPECT_TRUE(model.weights[block.experts[0].up.weight].held(int4).quantized());
}

TEST(Families, RefuseByNameWhatTheyWouldComputeWrongly) {
  const std::vector<std::array<const char*, 3>> cases{
      {"falcon", "", "model_type is \"falcon\""},
      {"llama", R"("quantization_config": {"bits": 4})", "quantization_config"},
      {"llama", R"("hidden_act": "relu2")", "hidden_act is \"relu2\""},
      {"llama", R"("rope_scaling": {"rope_type": "longrope"})", "rope_type is \"longrope\""},
      {"llama", R"("rope_scaling": {"type": "linear"})", "factor is not set"},
      {"llama", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {"llama", R"("is_causal": false)", "is_causal"},
      {"llama", R"("num_key_value_heads": 5)", "num_key_value_heads"},
      {"llama", R"("hidden_size": "4096")", "hidden_size"},
      {"llama", R"("num_hidden_layers": 1000000000000)", "num_hidden_layers"},
      {"qwen3", R"("num_hidden_layers": 1, "layer_types": ["linear_attention"])", "layer_types"},
      {"gemma3_text", R"("final_logit_softcapping": 30.0)", "final_logit_softcapping"},
      {"gemma3_text", R"("use_bidirectional_attention": true)", "use_bidirectional_attention"},
      {"gemma3_text", R"("sliding_window": null)", "sliding_window"},
      {"gemma3_text", R"("rope_parameters": {"rope_theta": 5})", "rope_parameters"},
      {"gemma3", R"("text_config": {"attn_logit_softcapping": 50})", "attn_logit_softcapping"},
      {"gemma3", R"("text_config": {"quantization_config": {}})", "quantization_config"},
      {"qwen3_moe", R"("num_experts": 4)", "num_experts_per_tok"},
      {"qwen3_moe", R"("num_experts": 4096, "num_hidden_layers": 4096)", "at most 16"},
      {"qwen3_moe", R"("mlp_only_layers": ["0"])", "mlp_only_layers"},
      {"gpt2", R"("add_cross_attention": true)", "add_cross_attention"},
      {"gpt2", R"("n_head": 7)", "n_head"},
      {"opt", R"("layer_norm_elementwise_affine": false)", "layer_norm_elementwise_affine"},
      {"bart", R"("architectures": ["BartForSequenceClassification"])", "generates text"},
      {"bart", R"("is_encoder_decoder": false)", "is_encoder_decoder"},
      {"t5", R"("feed_forward_proj": "gated-mish")", "feed_forward_proj"},
  };
  for (const auto& each : cases) {
    EXPECT_THAT([&] { describe(each[0], each[1]); }, ThrowsMessage<Refusal>(HasSubstr(each[2])));
  }
}

TEST(ModuleSizes, CountATiedTensorOnceAndKnowNoOtherNames) {
  const Model model = describe("gpt2");
  const auto sizes = module_sizes(model, DType::float16);
  EXPECT_EQ(sizes.at(""), 2 * parameters(model));
  EXPECT_EQ(sizes.at("transformer.wte.weight"), 2 * 50257 * 768);
  EXPECT_EQ(sizes.at("lm_head.weight"), 0);
  EXPECT_FALSE(sizes.contains("transformer.h.12"));
}

}  // namespace
}  // namespace spillway
