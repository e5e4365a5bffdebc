#pragma once

#include <string_view>

namespace spillway {

// Writes to stdout at once. Fails if it cannot, so that a lost result is never exit status 0.
void print_result(std::string_view text);

}  // namespace spillway
