#pragma once

#include <string>
#include <string_view>

#include "model/model.h"

// Saved plans, job state and converted copies hold these, so their recipes must not change.
namespace spillway {

std::string fingerprint_text(std::string_view text);

// Taken before tying, so that a config alone gives the same as its checkpoint.
std::string fingerprint_shapes(const Model& model);

// A quick hash of each small tensor and a few stretches of each large one, wherever and whenever
// their files were written. `digest_weights` covers every byte.
std::string fingerprint_weights(const Model& model);

}  // namespace spillway
