#include "coordinator/jobs/output.h"

#include <fcntl.h>
#include <unistd.h>

#include <fstream>

#include "base/error.h"

namespace spillway {

namespace fs = std::filesystem;

namespace {

bool is_stdout(const fs::path& path) {
  return path == "-" || path == "/dev/stdout" || path == "/dev/fd/1";
}

}  // namespace

bool is_stream(const fs::path& path) { return is_stdout(path) || fs::is_other(fs::status(path)); }

void Output::resume(const JobState& state, JobState::Keep kept, std::int64_t job_rows) {
  if (!fs::exists(path_)) return;
  std::ifstream file(path_, std::ios::binary);
  if (!file) refuse("cannot read {}: {}", path_.string(), last_error());

  auto saved = state.rows_from(0);
  std::string line;
  for (std::int64_t index = 0; std::getline(file, line); ++index) {
    const auto row = saved.next();
    const bool expected = row && row->index == index;
    if (file.eof()) {
      // No newline: the start of its row or, after a power cut, whatever the disk held.
      if ((expected && row->text.starts_with(line)) || (index > 0 && index < job_rows)) return;
    } else if (expected && row->text == line) {
      if (rows_ == index && (kept == JobState::Keep::all_rows || !row->failed())) {
        ++rows_;
        standing_bytes_ += std::ssize(line) + 1;
      }
      continue;
    }
    refuse(
        "line {} of {} is not what this job wrote; move the file away and the job will write it "
        "again from its state, or start again with --overwrite",
        index + 1, path_.string());
  }
}

void Output::open() {
  // Opened again, stdout would no longer share its offset with the others who write to it.
  if (is_stdout(path_)) return;
  file_.emplace(path_, O_WRONLY | O_CREAT | O_APPEND);
  if (!is_stream(path_) && file_->size() != standing_bytes_) {
    fs::resize_file(path_, standing_bytes_);
    file_->sync();
  }
}

void Output::catch_up(const JobState& state) {
  std::string lines;
  for (auto saved = state.rows_from(rows_); const auto row = saved.next(); ++rows_) {
    if (row->index != rows_) break;
    lines.append(row->text).push_back('\n');
    if (std::ssize(lines) > mib) append(std::exchange(lines, {}));
  }
  append(lines);
}

void Output::sync() const {
  if (!is_stream(path_)) file_->sync();
}

void Output::append(std::string_view lines) {
  const int descriptor = file_ ? file_->descriptor() : STDOUT_FILENO;
  while (!lines.empty()) {
    const auto put = TEMP_FAILURE_RETRY(::write(descriptor, lines.data(), lines.size()));
    if (put < 0)
      fail("cannot write {}: {}", file_ ? path_.string() : "standard output", last_error());
    lines.remove_prefix(put);
  }
}

}  // namespace spillway
