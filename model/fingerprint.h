#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "model/model.h"

// Saved plans, job state and converted copies hold these, so their recipes must not change.
namespace spillway {

std::string fingerprint_text(std::string_view text);

// Taken before tying, so that a config alone gives the same as its checkpoint.
std::string fingerprint_shapes(const Model& model);

// Extends the model's `checkpoint_fingerprint`, so far of its config, with the weight files.
std::string fingerprint_checkpoint(const Model& model,
                                   std::span<const std::filesystem::path> files);

}  // namespace spillway
