#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "coordinator/jobs/database.h"
#include "coordinator/jobs/job.h"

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

// A job's database, locked for as long as this lives. It is the truth about the job: the output
// file is a copy of its rows. Each change is durable when the call returns.
class JobState {
 public:
  // An empty path gives a state that no later run can find.
  explicit JobState(std::filesystem::path path);
  // Leaves no file behind if no job was ever begun.
  ~JobState();
  JobState(const JobState&) = delete;
  JobState& operator=(const JobState&) = delete;

  // Nothing if no job was begun. Refuses the state of another format version.
  std::optional<JobRecord> record() const;

  enum class Keep { nothing, answered_rows, all_rows };
  void begin(const JobRecord& record, Keep keep);

  void add(std::span<const FinishedRow> rows);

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
  std::filesystem::path path_;
  Database database_;
  bool begun_ = false;
};

}  // namespace spillway
