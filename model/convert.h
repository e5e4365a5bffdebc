#pragma once

#include <filesystem>
#include <optional>

#include "model/model.h"

namespace spillway {

struct Conversion {
  std::filesystem::path output;  // a new or empty folder
  Bytes max_shard_size = 0;      // a larger tensor gets a shard to itself
  std::optional<DType> type;     // by default each tensor keeps its own
};

// Writes a loaded model as safetensors that transformers reads, with its configs and tokenizer. The
// weights stream through a few small buffers, and the output has no config.json until it is whole.
void convert_model(const Model& model, const Conversion& conversion);

}  // namespace spillway
