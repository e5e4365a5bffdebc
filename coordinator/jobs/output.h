#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

#include "base/file.h"
#include "coordinator/jobs/state.h"

namespace spillway {

// Whether `path` is stdout, a pipe or a device: written once, and never resumed.
bool is_stream(const std::filesystem::path& path);

// The output file: a copy of the state's rows, as far as the first that is unfinished. Rows reach
// the state first, so the file may lag or end in a torn line, but is never ahead.
class Output {
 public:
  // Touches nothing. Unless `resume` is called, the file will be written from its start.
  explicit Output(std::filesystem::path path) : path_(std::move(path)) {}

  // Finds how much of the file stands, given the rows that will be `kept`. Refuses a file that
  // holds anything the job did not write.
  void resume(const JobState& state, JobState::Keep kept, std::int64_t job_rows);

  // Creates the file, or cuts it back to what stands.
  void open();
  void catch_up(const JobState& state);
  void sync() const;

 private:
  void append(std::string_view lines);

  std::filesystem::path path_;
  std::optional<File> file_;  // unset for stdout
  std::int64_t rows_ = 0;
  Bytes standing_bytes_ = 0;
};

}  // namespace spillway
