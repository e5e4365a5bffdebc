#include "program/lowering.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <set>

#include "program/memory_layout.h"

namespace spillway {
namespace {

TEST(Lowering, ReadsEveryWeightOfEveryFamily) {
  for (const char* type : {"bart", "gemma3", "gemma3_text", "gpt2", "llama", "m2m_100", "marian",
                           "mbart", "mistral", "mt5", "opt", "qwen2", "qwen3", "qwen3_moe", "t5"}) {
    const Model model = describe_config(fmt::format(R"({{"model_type": "{}"}})", type));
    std::set<WeightId> read;
    for (const Block& block : model.blocks) {
      EXPECT_TRUE(model.modules.contains(block.name)) << block.name;
      for (const WeightId id : weights_of(model, block)) read.insert(id);
    }
    EXPECT_EQ(read.size(), model.weights.size()) << type;
    EXPECT_EQ(*read.rbegin() + 1, std::ssize(model.weights)) << type;
    EXPECT_TRUE(std::holds_alternative<Embed>(model.blocks[model.encoder_blocks].operation));
    EXPECT_TRUE(std::holds_alternative<Head>(model.blocks.back().operation));
  }
}

TEST(MemoryLayout, CountsEachLayersKvCacheOnceInItsGroup) {
  const KvBytes bart =
      MemoryLayout(describe_config(R"({"model_type": "bart"})"), DType::float16).kv();
  EXPECT_EQ(bart.full, 12 * 2 * 1024 * 2);
  EXPECT_EQ(bart.windowed, 0);

  const Model qwen = describe_config(R"({"model_type": "qwen2", "use_sliding_window": true})");
  const KvBytes mixed = MemoryLayout(qwen, DType::float16).kv();
  EXPECT_EQ(mixed.full, 28 * 2 * 4096 * 2);
  EXPECT_EQ(mixed.windowed, 4 * 2 * 4096 * 2);
}

}  // namespace
}  // namespace spillway
