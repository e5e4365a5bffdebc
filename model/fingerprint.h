#pragma once

#include <string>
#include <string_view>

#include "model/model.h"

// Saved plans, job state and converted copies hold these, so their recipes must not change.
namespace spillway {

std::string fingerprint_text(std::string_view text);

// Taken before tying, so that a config alone gives the same as its checkpoint.
std::string fingerprint_shapes(const Model& model);

// A hash of what the weights hold, wherever and whenever their files were written. It covers each
// small tensor whole and a few stretches of each large one, since reading them all would delay
// every job by as long as the model takes to load.
std::string fingerprint_weights(const Model& model);

}  // namespace spillway
