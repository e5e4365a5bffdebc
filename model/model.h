#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/types.h"
#include "model/blocks.h"
#include "model/dtype.h"
#include "model/quantization.h"

namespace spillway {

// Where a weight's numbers lie: element (row, column) is at
// offset + (row · row_stride + column · column_stride) · size_of(type).
struct Stored {
  std::filesystem::path file;
  Bytes offset = 0;
  DType type = DType::float32;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;
  bool operator==(const Stored&) const = default;
};

// One tensor, however many names it has, shaped as the kernels want it: GPT-2's Conv1D weights
// are [outputs, inputs] here too, and their strides say that they are stored transposed.
struct Weight {
  enum class Use {
    matrix,  // multiplied, and perhaps looked up as well; held in the run's type, on any tier
    table,   // only looked up by row; held in the run's type, on any tier
    small,   // norms, biases, T5's bias table; float32, held on each device that reads it
  };
  std::vector<std::string> names;  // transformers' full names; several if tied
  Use use = Use::matrix;
  std::int64_t rows = 1;
  std::int64_t columns = 0;
  // How transformers holds it: [rows, columns], [columns], or [columns, rows].
  enum class Form { plain, vector, transposed };
  Form form = Form::plain;
  // Absent for a model described from its config alone, and for computed weights.
  std::optional<Stored> stored;
  // Fills one row of a weight that no checkpoint need hold. Such a weight is `small`.
  std::function<void(std::int64_t row, std::span<float> values)> compute;
  bool persistent = true;     // if not, it is computed whatever the checkpoint holds
  bool is_sensitive = false;  // too sensitive to quantise: the head, or a router
  float addend = 0;  // added to a small weight as it is loaded for computing: Gemma's 1 + w

  std::vector<std::int64_t> checkpoint_shape() const;
  // The bytes in its file from its first element to its last.
  Bytes stored_extent() const;
  std::int64_t count() const { return rows * columns; }
  DType held_type(DType run_type) const { return use == Use::small ? DType::float32 : run_type; }
  // Only matrices are quantised. Nothing averages out a sensitive weight's errors (an int8 head
  // raises GPT-2's perplexity by a sixth), so it is quantised only for drafts, and never to int4.
  Precision held(Precision run) const {
    if (use != Use::matrix) return held_type(run.type);
    return is_sensitive
               ? Precision(run.type, run.for_drafts ? Quantization::int8 : Quantization::none)
               : run;
  }
  Bytes bytes(Precision run) const { return rows * held(run).row_bytes(columns); }
};

// All that the planner and the executor know of a model.
struct Model {
  std::string name;  // as the user gave it
  std::filesystem::path folder;
  std::string family;                  // config.json's model_type
  std::string base_prefix;             // "model", "transformer" or ""; device maps may leave it out
  DType stored_type = DType::float32;  // of most of the checkpoint's bytes

  std::vector<Weight> weights;
  // In order of execution: the encoder's, if any, then the decoder's. Each starts with an Embed,
  // and the decoder ends with the Head.
  std::vector<Block> blocks;
  int encoder_blocks = 0;

  int width = 0;       // of the residual stream
  int vocabulary = 0;  // rows of the head
  int window = 0;      // the largest sliding window of any layer, or 0
  int context = 0;     // context length: max tokens in a source, and in a prompt with its answer

  // The class of every module of transformers' model, with or without weights, by its full name.
  std::map<std::string, std::string> modules;
  std::vector<std::string> layer_classes;  // transformers' default no-split classes
  // The modules of a multimodal wrapper that encode other media. They have no weights here, and
  // only `convert` reads their tensors.
  std::vector<std::string> towers;
  // The element counts of transformers' buffers, such as rope's frequencies, which are not weights.
  std::map<std::string, std::int64_t> buffers;
  // The name from which transformers restores the tied names that a checkpoint leaves out, if any.
  std::string tie_source;

  std::string shape_fingerprint;  // of the architecture alone
  std::string config_fingerprint;

  bool has_encoder() const { return encoder_blocks > 0; }
};

// Reads a folder's config and checkpoint headers, and no weights but tied ones stored twice, which
// it compares. Refuses with every problem found.
Model load_model(const std::filesystem::path& folder);

// From config.json alone, for planning: no weight is `stored`.
Model describe_model(const std::filesystem::path& folder);

// From a config in memory, likewise.
Model describe_config(std::string_view config_json);

// Bytes by the name of every module, parameter and buffer, "" for the whole, as accelerate's
// compute_module_sizes counts them: all in `type`, and a tied tensor under its first name only.
std::map<std::string, Bytes> module_sizes(const Model& model, DType type);

}  // namespace spillway
