#pragma once

#include <cstdint>

#include "coordinator/jobs/input.h"
#include "coordinator/jobs/job.h"
#include "coordinator/jobs/row_format.h"

namespace spillway {

struct InputSurvey {
  std::int64_t rows = 0;
  // The sum of the rows' hashes, so that a corrected row can be taken out of the comparison.
  std::uint64_t hash = 0;
  RowFormat format;
  InputSample sample;
};

// Reads every row once, in bounded memory. Refuses an input whose fields the answers would replace.
InputSurvey survey_input(const Input& input, const JobSpec& spec);

}  // namespace spillway
