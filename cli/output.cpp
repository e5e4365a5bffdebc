#include "cli/output.h"

#include <cstdio>

#include "base/error.h"

namespace spillway {

void print_result(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output: {}", last_error());
  }
}

}  // namespace spillway
