#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.h"

namespace spillway {

// A parser may refuse its input. Any other exception is a finding.
template <typename Parse>
int fuzz(const std::uint8_t* data, std::size_t size, Parse parse) {
  try {
    parse(std::string_view(reinterpret_cast<const char*>(data), size));
  } catch (const Refusal&) {  // NOLINT(bugprone-empty-catch)
  }
  return 0;
}

}  // namespace spillway
