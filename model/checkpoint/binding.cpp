#include "model/checkpoint/binding.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/log.h"

namespace spillway {
namespace {

using Located = Checkpoint::Located;

std::string abridge(const std::vector<std::string>& items, std::ptrdiff_t maximum,
                    std::string_view separator) {
  const std::ptrdiff_t shown = std::min(maximum, std::ssize(items));
  std::string text = fmt::format("{}", fmt::join(items.begin(), items.begin() + shown, separator));
  if (shown < std::ssize(items)) {
    text += fmt::format("{}and {} more", separator, items.size() - shown);
  }
  return text;
}

Stored locate(const Weight& weight, const Located& found) {
  const Entry& entry = found.entry;
  Stored stored{found.file, entry.offset, *entry.type, entry.strides.front(), entry.strides.back()};
  if (weight.form == Weight::Form::transposed) std::swap(stored.row_stride, stored.column_stride);
  // The stride of an axis with one element means nothing, and may be anything.
  if (weight.rows == 1) stored.row_stride = weight.columns;
  if (weight.columns == 1) stored.column_stride = 1;
  return stored;
}

// Every original T5 has this, so the user is not told about it.
constexpr std::string_view unused_in_t5 =
    "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight";

// Masks, position tables and the like, which older versions of transformers saved.
bool is_leftover(std::string_view name) {
  constexpr std::array endings{"._extra_state",     ".attn.bias",
                               ".attn.masked_bias", "inv_freq",
                               ".cos_cached",       ".sin_cached",
                               ".position_ids",     ".version",
                               "._float_tensor",    ".embed_positions.weights"};
  return std::ranges::any_of(endings, [&](const char* ending) { return name.ends_with(ending); });
}

// Towers for other media, and heads for other tasks. Generating text from text uses none of them.
bool is_in_spare_module(const std::string& name) {
  constexpr std::array<std::string_view, 24> modules{"audio_encoder",
                                                     "audio_tower",
                                                     "classification_head",
                                                     "classification_heads",
                                                     "classifier",
                                                     "image_newline",
                                                     "medusa_head",
                                                     "mm_projector",
                                                     "mtp",
                                                     "mtp_layers",
                                                     "multi_modal_projector",
                                                     "multiple_choice_head",
                                                     "qa_outputs",
                                                     "resampler",
                                                     "score",
                                                     "v_head",
                                                     "value_head",
                                                     "vision_embed_tokens",
                                                     "vision_encoder",
                                                     "vision_model",
                                                     "vision_resampler",
                                                     "vision_tower",
                                                     "visual",
                                                     "vpm"};
  const std::string path = "." + name + ".";
  return std::ranges::any_of(modules, [&](std::string_view module) {
    return path.find(fmt::format(".{}.", module)) != std::string::npos;
  });
}

class Binder {
 public:
  Binder(Architecture& architecture, const Checkpoint& checkpoint)
      : architecture_(architecture),
        model_(architecture.model),
        checkpoint_(checkpoint),
        problems_(checkpoint.problems),
        accounted_for_(checkpoint.unreadable_names.begin(), checkpoint.unreadable_names.end()) {}

  void bind() {
    refuse_fused_experts();
    for (Weight& weight : model_.weights) {
      if (weight.persistent) bind(weight);
    }
    report_missing();
    const std::vector<std::string> skipped = report_unused();
    if (!problems_.empty()) {
      refuse("the checkpoint in {} cannot be loaded:\n  {}", model_.folder.string(),
             abridge(problems_, 40, "\n  "));
    }
    if (!skipped.empty()) {
      note("skipped entries that generation does not use: {}", abridge(skipped, 3, ", "));
    }
  }

 private:
  // The names that a checkpoint may give a tensor. One of the bare model, without its head, leaves
  // out the base prefix.
  std::vector<std::string> spellings(const std::string& name) const {
    std::vector<std::string> names{name};
    const auto replace_prefix = [&](const std::string& prefix, const std::string& stored) {
      if (name.starts_with(prefix)) names.push_back(stored + name.substr(prefix.size()));
    };
    replace_prefix(model_.base_prefix + ".", "");
    for (const auto& [prefix, stored] : architecture_.stored_prefixes)
      replace_prefix(prefix, stored);
    return names;
  }

  // Otherwise every expert's matrices would be listed as missing, and the cause would be lost.
  void refuse_fused_experts() const {
    for (const auto& [name, found] : checkpoint_.entries) {
      if (!name.ends_with(".experts.gate_up_proj") || is_spare(name)) continue;
      refuse(
          "the checkpoint in {} fuses a layer's experts into one tensor, {}, which Spillway does "
          "not implement; transformers' save_pretrained writes them apart by default",
          model_.folder.string(), name);
    }
  }

  void bind(Weight& weight) {
    for (const std::string& name : spellings(weight.names.front())) {
      const auto found = checkpoint_.entries.find(name);
      if (found == checkpoint_.entries.end()) continue;
      accounted_for_.insert(name);
      if (!suits(weight, found->second)) return;
      weight.stored = locate(weight, found->second);
      weight.compute = nullptr;
      return;
    }
  }

  bool suits(const Weight& weight, const Located& found) {
    const auto& [entry, file] = found;
    if (!entry.type) {
      problems_.push_back(fmt::format("{} in {} is {}, not one of float32, bfloat16 or float16",
                                      entry.name, file.filename().string(), entry.kind));
      return false;
    }
    const auto shape = weight.checkpoint_shape();
    if (entry.shape != shape) {
      problems_.push_back(fmt::format("{} in {} has shape [{}], but the config implies [{}]",
                                      entry.name, file.filename().string(),
                                      fmt::join(entry.shape, ", "), fmt::join(shape, ", ")));
    }
    return entry.shape == shape;
  }

  void report_missing() {
    const auto present = [&](WeightId id) {
      const Weight& weight = model_.weights[id];
      const auto is_accounted_for = [&](const auto& name) { return accounted_for_.contains(name); };
      return weight.compute ||
             std::ranges::any_of(spellings(weight.names.front()), is_accounted_for);
    };
    std::set<WeightId> excused;  // by a tied name that is present, or already reported
    for (const auto& group : architecture_.ties) {
      excused.insert(group.begin() + (std::ranges::any_of(group, present) ? 0 : 1), group.end());
    }
    for (WeightId id = 0; id < std::ssize(model_.weights); ++id) {
      if (present(id) || excused.contains(id)) continue;
      const std::string& name = model_.weights[id].names.front();
      problems_.push_back(name + (name == "lm_head.weight"
                                      ? " is missing, and the config says that it is not tied to "
                                        "the embedding (tie_word_embeddings)"
                                      : " is missing"));
    }
  }

  bool is_spare(const std::string& name) const {
    for (const std::string& module : architecture_.spare_modules) {
      for (const std::string& spelling : spellings(module + ".")) {
        if (name.starts_with(spelling)) return true;
      }
    }
    const bool is_second_spelling = accounted_for_.contains(model_.base_prefix + "." + name);
    return is_second_spelling || is_leftover(name) || is_in_spare_module(name);
  }

  // Returns the entries that may be skipped. Any other tensor was part of the trained model, which
  // would answer differently without it.
  std::vector<std::string> report_unused() {
    std::vector<std::string> skipped;
    std::vector<std::string> unexpected;
    for (const auto& [name, found] : checkpoint_.entries) {
      if (accounted_for_.contains(name) || name == unused_in_t5) continue;
      (found.entry.type && !is_spare(name) ? unexpected : skipped).push_back(name);
    }
    if (!unexpected.empty()) {
      problems_.push_back("it holds tensors for which config.json has no place: " +
                          abridge(unexpected, 3, ", "));
    }
    return skipped;
  }

  const Architecture& architecture_;
  Model& model_;
  const Checkpoint& checkpoint_;
  std::vector<std::string> problems_;
  std::set<std::string> accounted_for_;  // names that are bound, or have their problem reported
};

}  // namespace

void bind_checkpoint(Architecture& architecture, const Checkpoint& checkpoint) {
  Binder(architecture, checkpoint).bind();
}

}  // namespace spillway
