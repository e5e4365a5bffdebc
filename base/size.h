#pragma once

#include <string>
#include <string_view>

#include "base/types.h"

namespace spillway {

// "1GB", "1gb", "0.5GiB", "10 GiB", "64G", "1000000": always bytes, never bits. Units with an
// "i" are powers of 1024, the rest powers of 1000.
Bytes parse_size(std::string_view text);

// "7.00 GiB"
std::string format_size(Bytes bytes);

}  // namespace spillway
