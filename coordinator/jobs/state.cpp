#include "coordinator/jobs/state.h"

#include "base/error.h"

namespace spillway {
namespace {

constexpr int application_id = 0x53504c57;  // "SPLW"
constexpr int format_version = 1;

constexpr auto fresh_tables = R"(
  DROP TABLE IF EXISTS job;
  DROP TABLE IF EXISTS settings;
  DROP TABLE IF EXISTS finished;
  CREATE TABLE job(created INTEGER, row_count INTEGER, input_hash INTEGER, dtype TEXT,
                   quantization TEXT, step_tokens INTEGER, cache_slots INTEGER);
  CREATE TABLE settings(name TEXT PRIMARY KEY, value TEXT);
  CREATE TABLE finished(row_index INTEGER PRIMARY KEY, line INTEGER, input_hash INTEGER,
                        cut INTEGER, truncated INTEGER, error TEXT, output TEXT);
  CREATE INDEX failed ON finished(row_index) WHERE error != '';
)";

}  // namespace

// The rollback journal and one exclusive lock need no shared memory, which NFS and Lustre lack.
JobState::JobState(std::filesystem::path path) : path_(std::move(path)), database_(path_) {
  database_.execute("BEGIN EXCLUSIVE; PRAGMA locking_mode = EXCLUSIVE; ROLLBACK");
  database_.execute("PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF");
  begun_ = database_.number("SELECT count(*) FROM sqlite_master") > 0;
  if (begun_ && database_.number("PRAGMA application_id") != application_id) {
    refuse("{} belongs to another program; choose another output", path_.string());
  }
}

JobState::~JobState() {
  std::error_code ignored;
  if (!begun_) std::filesystem::remove(path_, ignored);
}

std::optional<JobRecord> JobState::record() const {
  if (!begun_) return std::nullopt;
  if (const auto version = database_.number("PRAGMA user_version"); version != format_version) {
    refuse(
        "{} has format version {} and this Spillway reads version {}; finish the job with the "
        "Spillway that began it, or start again with --overwrite",
        path_.string(), version, format_version);
  }
  Statement job(database_, "SELECT * FROM job");
  job.step();
  JobRecord record{job.number(0), job.number(1), static_cast<std::uint64_t>(job.number(2))};
  if (!job.text(3).empty()) {
    record.precision.emplace(parse_dtype(job.text(3)), parse_quantization(job.text(4)));
  }
  for (Statement setting(database_, "SELECT name, value FROM settings"); setting.step();) {
    record.settings.emplace(setting.text(0), setting.text(1));
  }
  return record;
}

void JobState::begin(const JobRecord& record, Keep keep) {
  database_.execute(fmt::format("BEGIN; PRAGMA application_id = {}; PRAGMA user_version = {}",
                                application_id, format_version));
  if (keep == Keep::nothing) database_.execute(fresh_tables);
  if (keep == Keep::answered_rows) database_.execute("DELETE FROM finished WHERE error != ''");
  database_.execute("DELETE FROM job; DELETE FROM settings");
  Statement(database_,
            "INSERT INTO job(created, row_count, input_hash, dtype, quantization) "
            "VALUES(?, ?, ?, ?, ?)")
      .with(record.created, record.rows, record.input_hash,
            record.precision ? name_of(record.precision->type) : "",
            record.precision ? name_of(record.precision->quantization) : "")
      .step();
  Statement insert(database_, "INSERT INTO settings VALUES(?, ?)");
  for (const auto& [name, value] : record.settings) insert.with(name, value).step();
  database_.execute("COMMIT");
  begun_ = true;
}

void JobState::add(std::span<const FinishedRow> rows) {
  database_.execute("BEGIN");
  Statement insert(database_, "INSERT INTO finished VALUES(?, ?, ?, ?, ?, ?, ?)");
  for (const FinishedRow& row : rows) {
    insert.with(row.index, row.line, row.input_hash, row.cut, row.truncated, row.error, row.text)
        .step();
  }
  database_.execute("COMMIT");
}

JobProgress JobState::count(Keep kept) const {
  if (kept == Keep::nothing) return {};
  Statement sums(database_,
                 "SELECT count(*), sum(error != ''), sum(cut), sum(truncated) FROM finished "
                 "WHERE ? OR error = ''");
  sums.with(kept == Keep::all_rows).step();
  return {.finished = sums.number(0),
          .failed = sums.number(1),
          .cut = sums.number(2),
          .truncated = sums.number(3)};
}

std::optional<FinishedRow> JobState::Cursor::next() {
  if (!query_.step()) return std::nullopt;
  return FinishedRow{.index = query_.number(0),
                     .line = query_.number(1),
                     .input_hash = static_cast<std::uint64_t>(query_.number(2)),
                     .text = std::string(query_.text(6)),
                     .error = std::string(query_.text(5)),
                     .cut = query_.number(3) != 0,
                     .truncated = query_.number(4) != 0};
}

JobState::Cursor JobState::rows_from(std::int64_t index) const {
  Statement query(database_, "SELECT * FROM finished WHERE row_index >= ? ORDER BY row_index");
  return Cursor(std::move(query.with(index)));
}

JobState::Cursor JobState::failed_rows() const {
  return Cursor({database_, "SELECT * FROM finished WHERE error != '' ORDER BY row_index"});
}

}  // namespace spillway
