#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "coordinator/jobs/input.h"
#include "coordinator/jobs/row_format.h"
#include "coordinator/jobs/state.h"

// Keeps one output from mixing the answers of two inputs, models or settings.
namespace spillway {

JobSettings settings_of(const JobSpec& spec, const RowFormat& format, const Model& model);

// Some stored settings know the weights by their files' names, sizes and times. If those still
// hold, `before` gets the entry that `now` has in their place.
void update_old_settings(JobSettings& before, const JobSettings& now, const Model& model);

// A phrase for each difference.
std::vector<std::string> changed_settings(const JobSettings& before, const JobSettings& now,
                                          bool retrying = false);

// Names what differs between the job as it was begun and as it is asked for now. A retry may
// correct the lines that failed and turn on truncation, since neither touches an answered row.
void refuse_changes(const JobSpec& spec, const JobRecord& before, const JobRecord& now,
                    const Input& input, const JobState& state);

// The input and the weights, which are read all through a run.
class FileWatch {
 public:
  FileWatch(const std::filesystem::path& input, const Model& model);

  // Throws if any has changed or gone.
  void check() const;

 private:
  using Stamp = std::pair<std::uintmax_t, std::filesystem::file_time_type>;
  static Stamp stamp_of(const std::filesystem::path& path);

  std::map<std::filesystem::path, Stamp> stamps_;
};

}  // namespace spillway
