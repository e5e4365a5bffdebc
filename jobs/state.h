#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/file.h"
#include "base/path_lock.h"
#include "jobs/database.h"
#include "jobs/job.h"

namespace spillway {

// What a job's answers depend on, by the names that the user knows them by.
using JobSettings = std::map<std::string, std::string>;

struct JobRecord {
  std::int64_t created = 0;  // seconds since 1970
  std::int64_t rows = 0;
  std::uint64_t input_hash = 0;
  std::optional<Precision> precision;  // unset until a run has computed something
  JobSettings settings;
};

// A job's database, locked for as long as this lives. It is the source of truth: the output file is
// a copy of its rows. Each change is durable when the call returns.
class JobState {
 public:
  // An empty path gives a state that no later run can find. Only `begin` creates the file.
  explicit JobState(std::filesystem::path path);
  JobState(const JobState&) = delete;
  JobState& operator=(const JobState&) = delete;

  // Nothing if no job was begun. Refuses the state of a later format version.
  std::optional<JobRecord> record() const;

  enum class Keep { nothing, answered_rows, all_rows };
  void begin(const JobRecord& record, Keep keep);

  void add(std::span<const FinishedRow> rows);

  // Puts the file back if it was deleted. Throws if it was replaced or resized, or the lock is
  // lost.
  void keep_in_place();

  // The rest need a job to have been begun, by this run or an earlier one.
  JobProgress count(Keep kept) const;

  // Finished rows in input order.
  class Cursor {
   public:
    std::optional<FinishedRow> next();

   private:
    friend JobState;
    explicit Cursor(Statement query) : query_(std::move(query)) {}
    Statement query_;
  };

  Cursor rows_from(std::int64_t index) const;
  Cursor failed_rows() const;

 private:
  void open();
  void start_afresh();
  void commit();
  std::string_view unknown_tokens_column() const;
  std::string select_rows(std::string_view condition) const;

  std::filesystem::path path_;
  std::optional<PathLock> lock_;
  std::optional<File> file_;
  std::optional<Database> database_;
  Bytes committed_bytes_ = 0;
  std::optional<std::int64_t> version_;  // unset until a job is begun
};

}  // namespace spillway
