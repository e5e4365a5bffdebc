#pragma once

#include "backends/cpu/tuned/tile.h"

// Matmuls with quantised weights. Inputs become int8 too, with a scale per weight group rather than
// per row, so an outlier, as OPT and T5 have, costs precision only in its own group.
namespace spillway::SPILLWAY_SET {

// A group of inputs is this, followed by its signed codes.
struct InputGroup {
  float scale;
  std::int32_t offset;  // cancels the weights' zero point in the sum
};

constexpr Bytes input_block_bytes(BlockFormat format) {
  return format.groups * Bytes{sizeof(InputGroup)} + format.numbers;
}

void quantize_inputs(Numbers row, Quantization quantization, std::byte* into);

// As matmul_tile, whose input is now rows from `quantize_inputs`.
void matmul_quantized_tile(const Tile& tile, Quantization quantization);

// Writes whole blocks.
void dequantize_row(const std::byte* row, Quantization quantization, std::int64_t columns,
                    float* into);

}  // namespace spillway::SPILLWAY_SET
