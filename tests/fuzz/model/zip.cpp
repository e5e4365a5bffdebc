#include "model/checkpoint/zip.h"
#include "../fuzz.h"
#include "check.h"
#include "model/checkpoint/torch_file.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace spillway;
  return fuzz(data, size, [](std::string_view file) {
    for (const auto& [name, bytes] : parse_zip(file)) {
      if (bytes.begin() < file.begin() || bytes.end() > file.end()) std::abort();
    }
    check_extents(file, parse_torch_file(file));
  });
}
