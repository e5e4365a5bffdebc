#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/checkpoint/entry.h"

namespace spillway {

constexpr Bytes max_safetensors_header = 16 * mib;

// Touches only the header of `file`.
std::vector<Entry> parse_safetensors(std::string_view file);

// All that precedes the numbers, for contiguous tensors that follow each other in this order. It
// fills whole pages of the disk.
std::string safetensors_header(std::span<const Entry> tensors);

// The bytes of a contiguous tensor.
Bytes stored_bytes(const Entry& tensor);

}  // namespace spillway
