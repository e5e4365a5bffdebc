#pragma once

#include <cstddef>
#include <cstdint>

#include "model/model.h"

namespace spillway {

// Writes rows [first, first + count) of a stored or computed weight to `into`, row-major, as
// `type`. Uses a few MiB whatever the count, and may be called from several threads. A weight
// stored transposed is read fastest a thousand rows or more at a time.
void read_rows(const Weight& weight, std::int64_t first, std::int64_t count, DType type,
               std::byte* into);

// The same rows as the kernels take them: with the weight's addend, and quantised if `held` is.
void read_held_rows(const Weight& weight, std::int64_t first, std::int64_t count, Precision held,
                    std::byte* into);

}  // namespace spillway
