#include "jobs/output.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <utility>

#include "base/disk.h"
#include "base/error.h"
#include "base/log.h"
#include "base/standard_output.h"
#include "jobs/input.h"

namespace spillway {

namespace fs = std::filesystem;

namespace {

constexpr Bytes block_bytes = 64 * kib;

// Compares a file, from its start, with what should be in it.
class Comparison {
 public:
  // From best to worst. A torn line lacks its end, and a crash can leave zeros in place of data.
  enum class Match { same, damaged, different };

  explicit Comparison(const fs::path& path) : path_(path), file_(path, std::ios::binary) {
    if (!file_) refuse("cannot read {}: {}", path.string(), last_error());
  }

  bool at_end() { return file_.peek() == std::ifstream::traits_type::eof(); }

  Match next(std::string_view expected) {
    Match match = Match::same;
    while (!expected.empty()) {
      const std::string_view found = read(expected.size());
      if (found.empty()) return Match::damaged;
      if (!expected.starts_with(found)) {
        const auto fits = [](char is, char should) { return is == should || is == '\0'; };
        if (!std::equal(found.begin(), found.end(), expected.begin(), fits)) {
          return Match::different;
        }
        match = Match::damaged;
      }
      expected.remove_prefix(found.size());
    }
    return match;
  }

  bool rest_is_zeros() {
    while (!at_end()) {
      if (read(block_bytes).find_first_not_of('\0') != std::string_view::npos) return false;
    }
    return true;
  }

 private:
  std::string_view read(std::size_t max_bytes) {
    file_.read(block_.data(), std::min(max_bytes, block_.size()));
    if (file_.bad()) fail("cannot read {}: {}", path_.string(), last_error());
    return {block_.data(), static_cast<std::size_t>(file_.gcount())};
  }

  fs::path path_;
  std::ifstream file_;
  std::string block_ = std::string(block_bytes, '\0');
};

}  // namespace

bool is_stdout(const fs::path& path) {
  return path == "-" || path == "/dev/stdout" || path == "/dev/fd/1" || path == "/proc/self/fd/1";
}

bool is_stream(const fs::path& path) { return is_stdout(path) || fs::is_other(fs::status(path)); }

void refuse_unwritten_format(const fs::path& output) {
  if (const auto format = other_format_by_name(output); !format.empty()) {
    refuse("{} is the name of {}, but a job writes only plain lines; name a .jsonl or .txt output",
           output.string(), format);
  }
}

int output_mode(const fs::path& input, const fs::path& folder) {
  struct stat source{};
  struct stat parent{};
  if (::stat(input.c_str(), &source) != 0 || !S_ISREG(source.st_mode) ||
      (source.st_mode & S_IROTH) != 0) {
    return 0666;
  }
  ::stat(folder.c_str(), &parent);
  const gid_t group = (parent.st_mode & S_ISGID) != 0 ? parent.st_gid : ::getegid();
  return (source.st_mode & S_IRGRP) != 0 && source.st_gid == group ? 0660 : 0600;
}

void Output::resume(const JobState& state, JobState::Keep kept) {
  using Match = Comparison::Match;
  rows_ = 0;
  bytes_ = 0;
  if (!fs::exists(path_)) return;
  Comparison file(path_);
  auto saved = state.rows_from(0);
  for (std::int64_t index = 0; !file.at_end(); ++index) {
    const auto row = saved.next();
    Match match = Match::different;
    if (row && row->index == index) {
      match = file.next(row->text);
      match = std::max(match, file.next("\n"));
    } else if (file.rest_is_zeros()) {
      return;
    }
    if (match == Match::different) {
      refuse(
          "line {} of {} is not what this job wrote; move the file away and run the job again, "
          "which writes it anew from its state, or start again with --overwrite",
          index + 1, path_.string());
    }
    if (match == Match::same && rows_ == index &&
        (kept == JobState::Keep::all_rows || !row->failed())) {
      ++rows_;
      bytes_ += std::ssize(row->text) + 1;
    }
  }
}

void Output::open() {
  // Opened again, stdout would no longer share its offset with the others who write to it.
  if (is_stdout(path_)) return;
  file_.emplace(path_, O_WRONLY | O_CREAT | O_APPEND, mode_);
  if (!is_stream_ && file_->size() != bytes_) {
    fs::resize_file(path_, bytes_);
    file_->sync();
  }
}

void Output::catch_up(const JobState& state) {
  if (!is_stream_ && !is_as_left()) {
    resume(state, JobState::Keep::all_rows);
    warn("{} was replaced, cut short or deleted; writing it again from line {}", path_.string(),
         rows_ + 1);
    if (struct stat before{}; ::fstat(file_->descriptor(), &before) == 0) mode_ &= before.st_mode;
    open();
  }
  std::string lines;
  for (auto saved = state.rows_from(rows_); const auto row = saved.next(); ++rows_) {
    if (row->index != rows_) break;
    if (std::ssize(lines) + std::ssize(row->text) > block_bytes) append(std::exchange(lines, {}));
    if (std::ssize(row->text) > block_bytes) {
      append(row->text);
    } else {
      lines += row->text;
    }
    lines += '\n';
  }
  append(lines);
}

void Output::finish(const JobState& state) {
  if (is_stream_) return;
  for (int attempt = 0; attempt < 3; ++attempt) {
    catch_up(state);
    file_->sync();
    sync_folder(fs::weakly_canonical(path_).parent_path());
    const std::int64_t written = rows_;
    resume(state, JobState::Keep::all_rows);
    if (rows_ == written && is_as_left()) return;
  }
  fail("{} does not keep what is written to it; is another program changing it?", path_.string());
}

bool Output::is_as_left() const { return is_at_its_path(*file_) && file_->size() == bytes_; }

void Output::append(std::string_view lines) {
  bytes_ += std::ssize(lines);
  if (!file_) return write_stdout(lines);
  while (!lines.empty()) {
    const auto put = TEMP_FAILURE_RETRY(::write(file_->descriptor(), lines.data(), lines.size()));
    if (put < 0) fail("cannot write {}: {}", path_.string(), last_error());
    lines.remove_prefix(put);
  }
}

}  // namespace spillway
