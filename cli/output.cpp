#include "cli/output.h"

#include "base/standard_output.h"

namespace spillway {

void print_result(std::string_view text) { write_stdout(text); }

}  // namespace spillway
