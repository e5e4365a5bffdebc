#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "model/dtype.h"

// A quantised row is a run of blocks, each a 32-bit word of scales followed by unsigned codes:
//
//   int8   128 numbers: a float32 scale, then a byte each.       number = scale · (code - 128)
//   int4    64 numbers: two bfloat16 scales, then 32 bytes, whose low halves are the first 32
//           numbers and whose high halves are the rest.          number = scale · (code - 8)
//
// Rows need nothing outside themselves, so they are paged and looked up like any others.
namespace spillway {

enum class Quantization : std::uint8_t { none, int8, int4 };

std::string_view name_of(Quantization quantization);
Quantization parse_quantization(std::string_view name);

struct BlockFormat {
  int numbers;
  int groups;  // that each have a scale
  int zero;    // the code of 0

  constexpr int group_size() const { return numbers / groups; }
  constexpr Bytes bytes() const { return 4 + group_size(); }
};

constexpr BlockFormat block_format(Quantization quantization) {
  return quantization == Quantization::int8 ? BlockFormat{128, 1, 128} : BlockFormat{64, 2, 8};
}

// How numbers are held: as `type`, unless they are quantised.
struct Precision {
  constexpr Precision(DType number_type = DType::float32, Quantization blocks = Quantization::none)
      : type(number_type), quantization(blocks) {}

  constexpr bool quantized() const { return quantization != Quantization::none; }
  constexpr Bytes row_bytes(std::int64_t columns) const {
    const BlockFormat block = block_format(quantization);
    return quantized() ? divide_up(columns, block.numbers) * block.bytes()
                       : columns * size_of(type);
  }

  DType type;
  Quantization quantization;
  bool for_drafts = false;
};

// Writes Precision::row_bytes. A NaN or an infinity makes its group's scale one too.
void quantize_row(std::span<const float> row, Quantization quantization, std::byte* into);

}  // namespace spillway
