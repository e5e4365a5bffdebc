#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "jobs/input.h"
#include "jobs/row_format.h"
#include "jobs/state.h"

// Keeps one output from mixing the answers of two inputs, models or settings.
namespace spillway {

JobSettings settings_of(const JobSpec& spec, const RowFormat& format, const Model& model);

// The Hub commit that `model` resolved to when these settings were saved; or empty.
std::string recorded_commit(const JobSettings& settings, const std::string& model);
// The same, for the job that writes `output`, if there is one.
std::string recorded_commit(const std::filesystem::path& output, const std::string& model);

// A phrase for each difference.
std::vector<std::string> changed_settings(const JobSettings& saved, const JobSettings& now,
                                          bool retrying = false);

// Refuses, by name, any difference between the job as it began and as it is now. A retry may
// correct failed lines and turn on truncation, since neither touches an answered row.
void refuse_changes(const JobSpec& spec, const JobRecord& before, const JobRecord& now,
                    const Input& input, const JobState& state);

}  // namespace spillway
