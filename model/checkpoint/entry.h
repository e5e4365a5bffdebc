#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/types.h"
#include "model/dtype.h"

namespace spillway {

constexpr int max_dimensions = 8;

// One named value in a weight file. The parsers promise that all of a tensor with a `type` lies
// within the file.
struct Entry {
  std::string name;
  std::optional<DType> type;  // absent for whatever cannot be a weight
  std::string kind;           // for messages: "a tensor of I64", "a Python object"
  Bytes offset = 0;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;  // in elements
};

}  // namespace spillway
