#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

#include "base/file.h"
#include "jobs/state.h"

namespace spillway {

bool is_stdout(const std::filesystem::path& path);

// Whether `path` is stdout, a pipe or a device: written once, and never resumed.
bool is_stream(const std::filesystem::path& path);

// Refuses a name such as x.csv or x.jsonl.gz, which promises a format that is not written.
void refuse_unwritten_format(const std::filesystem::path& output);

// The mode of a new output. It holds the input's text, so it is no more readable than the input.
int output_mode(const std::filesystem::path& input, const std::filesystem::path& folder);

// The output file: a copy of the state's rows, as far as the first that is unfinished. Rows reach
// the state first, so the file may lag, end in a torn line or hold zeros, but is never ahead.
class Output {
 public:
  // Touches nothing. Unless `resume` is called, the file will be written from its start.
  explicit Output(std::filesystem::path path, int mode = 0666)
      : path_(std::move(path)), mode_(mode) {}

  // Finds how much of the file is valid, given the rows that will be `kept`. Refuses a file that
  // holds anything the job did not write.
  void resume(const JobState& state, JobState::Keep kept);

  // Creates the file, or truncates it to its valid part.
  void open();

  // Resumes first if the file has been replaced, deleted or resized.
  void catch_up(const JobState& state);

  // Makes the file at the path durable, and reads it back to see that it holds every row so far.
  void finish(const JobState& state);

 private:
  bool is_as_left() const;
  void append(std::string_view lines);

  std::filesystem::path path_;
  int mode_;
  bool is_stream_ = is_stream(path_);
  std::optional<File> file_;  // unset for stdout
  std::int64_t rows_ = 0;     // valid rows in the file
  Bytes bytes_ = 0;           // of those rows
};

}  // namespace spillway
