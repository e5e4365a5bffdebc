#pragma once

#include "model/builder.h"
#include "model/config.h"

namespace spillway {

// Refuses a model type that no family knows, and settings that none implements.
// With `tied_ids`, only the blocks of the result count: see `tie_weights`.
Architecture declare_architecture(const Config& config, std::vector<WeightId> tied_ids = {});

// Each declares the model that a config describes, below `root`. Defaults are transformers' own.
void declare_bart(const Config& config, const Module& root);
void declare_gemma3(const Config& config, const Module& root);
void declare_gemma3_text(const Config& config, const Module& root);
void declare_gpt2(const Config& config, const Module& root);
void declare_llama(const Config& config, const Module& root);
void declare_m2m100(const Config& config, const Module& root);
void declare_marian(const Config& config, const Module& root);
void declare_mbart(const Config& config, const Module& root);
void declare_mistral(const Config& config, const Module& root);
void declare_mt5(const Config& config, const Module& root);
void declare_opt(const Config& config, const Module& root);
void declare_qwen2(const Config& config, const Module& root);
void declare_qwen3(const Config& config, const Module& root);
void declare_qwen3_moe(const Config& config, const Module& root);
void declare_t5(const Config& config, const Module& root);

}  // namespace spillway
