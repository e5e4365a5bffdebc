#pragma once

#include <cstdint>
#include <string>

namespace spillway {

// Hexadecimal, unique, and sorted by when they were made.
std::string new_id();

std::int64_t unix_seconds();

}  // namespace spillway
