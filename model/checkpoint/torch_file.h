#pragma once

#include <string_view>
#include <vector>

#include "model/checkpoint/entry.h"

namespace spillway {

// The entries of a state dict written by `torch.save`, as a zip or in the format before it.
// Touches none of the numbers in `file`, and executes nothing.
std::vector<Entry> parse_torch_file(std::string_view file);

}  // namespace spillway
