#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "jobs/input.h"
#include "jobs/job.h"
#include "jobs/row_format.h"

namespace spillway {

struct RequestPlace {
  std::int64_t row = 0;
  std::size_t request = 0;  // among the row's

  auto operator<=>(const RequestPlace&) const = default;
};

// Only locations, since each request may take megabytes.
using Sample = std::set<RequestPlace>;

struct InputScan {
  std::int64_t rows = 0;
  // The sum of the rows' hashes, so that a corrected row can be taken out of the comparison.
  std::uint64_t hash = 0;
  RowFormat format;
  Sample typical;  // evenly spread
  Sample largest;  // the longest prompts and the longest answers
  Bytes longest_line = 0;
  bool has_raw_prompts = false;
  std::vector<std::string> unread_fields;  // copied to the output, and otherwise ignored
  std::optional<std::pair<std::int64_t, std::int64_t>> repeated_id;  // two lines with one custom_id
};

// Reads every row once, in bounded memory. Refuses an input whose fields the answers would replace.
InputScan scan_input(const Input& input, const JobSpec& spec);

// Holds one row at a time.
void read_sample(const Input& input, const RowFormat& format, const Sample& sample,
                 const std::function<void(const Request&)>& visit);

}  // namespace spillway
