#include "../fuzz.h"
#include "model/model.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace spillway;
  return fuzz(data, size,
              [](std::string_view file) { module_sizes(describe_config(file), DType::float32); });
}
