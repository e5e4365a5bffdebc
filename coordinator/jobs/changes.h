#pragma once

#include <string>
#include <vector>

#include "coordinator/jobs/input.h"
#include "coordinator/jobs/row_format.h"
#include "coordinator/jobs/state.h"

// Keeps one output from mixing the answers of two inputs, models or settings.
namespace spillway {

JobSettings settings_of(const JobSpec& spec, const RowFormat& format, const Model& model);

// A phrase for each difference.
std::vector<std::string> changed_settings(const JobSettings& before, const JobSettings& now,
                                          bool retrying = false);

// Names what differs between the job as it was begun and as it is asked for now. A retry may
// correct the lines that failed and turn on truncation, since neither touches an answered row.
void refuse_changes(const JobSpec& spec, const JobRecord& before, const JobRecord& now,
                    const Input& input, const JobState& state);

}  // namespace spillway
