#include "model/checkpoint/safetensors.h"
#include "../fuzz.h"
#include "check.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace spillway;
  return fuzz(data, size,
              [](std::string_view file) { check_extents(file, parse_safetensors(file)); });
}
