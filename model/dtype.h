#pragma once

#include <cstdint>
#include <string_view>

#include "base/types.h"

namespace spillway {

enum class DType : std::uint8_t { float32, bfloat16, float16 };

constexpr Bytes size_of(DType type) { return type == DType::float32 ? 4 : 2; }

std::string_view name_of(DType type);
DType parse_dtype(std::string_view name);

// Converts `count` numbers, rounding to nearest even. Neither side need be aligned.
void convert_numbers(const void* from, DType from_type, void* to, DType to_type,
                     std::int64_t count);

}  // namespace spillway
