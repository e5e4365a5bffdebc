#pragma once

#include <string>

#include "model/model.h"

namespace spillway {

// A hash of what the weights hold, wherever and whenever their files were written. It covers each
// small tensor whole and a few stretches of each large one, since reading them all would delay
// every job by as long as the model takes to load.
std::string hash_weight_sample(const Model& model);

}  // namespace spillway
