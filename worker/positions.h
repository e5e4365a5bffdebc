#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "model/model.h"

// Position encodings: RoPE tables and T5's relative bias.
namespace spillway {

// [positions, head_size], for Kernels::rope.
std::vector<float> rope_cos_sin(const Rope& rope, std::span<const std::int32_t> positions);

// [heads, 2 · reach + 1], for Attend::distance_bias.
std::vector<float> bias_by_distance(const Model& model, const Attention& attention);

}  // namespace spillway
