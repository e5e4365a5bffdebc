// Pickles, and the state dicts that files from before the zip format build with them.

#include "../fuzz.h"
#include "check.h"
#include "model/checkpoint/torch_file.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace spillway;
  return fuzz(data, size,
              [](std::string_view file) { check_extents(file, parse_torch_file(file)); });
}
