#include "jobs/state.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <vector>

#include "base/disk.h"
#include "base/error.h"
#include "base/log.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

constexpr int application_id = 0x53504c57;  // "SPLW"
constexpr int format_version = 2;
constexpr int private_mode = 0600;  // SQLite gives the journal the database's mode

constexpr auto record_tables = R"(
  DROP TABLE IF EXISTS job;
  DROP TABLE IF EXISTS settings;
  CREATE TABLE job(created INTEGER, row_count INTEGER, input_hash INTEGER, dtype TEXT,
                   quantization TEXT);
  CREATE TABLE settings(name TEXT PRIMARY KEY, value TEXT);
)";

constexpr auto row_table = R"(
  CREATE TABLE finished(row_index INTEGER PRIMARY KEY, line INTEGER, input_hash INTEGER,
                        cut INTEGER, truncated INTEGER, error TEXT, output TEXT,
                        unknown_tokens INTEGER);
  CREATE INDEX failed ON finished(row_index) WHERE error != '';
)";

constexpr auto from_version_1 = "ALTER TABLE finished ADD COLUMN unknown_tokens INTEGER DEFAULT 0";

fs::path journal_of(const fs::path& path) { return fs::path(path) += "-journal"; }

// Takes the lock that SQLite itself respects. Without it, opening the state with sqlite3 would
// mistake the journal for a crash's, and roll it back.
void keep_sqlite_out(const File& file) {
  struct flock whole{};
  whole.l_type = F_WRLCK;
  if (::fcntl(file.descriptor(), F_OFD_SETLK, &whole) != 0 && errno == EAGAIN) {
    refuse("another run or program has locked {}", file.path().string());
  }
}

void copy_privately(const File& from, const fs::path& to) {
  const File copy(temporary_name(to), O_WRONLY | O_CREAT | O_EXCL, private_mode);
  std::vector<std::byte> block(256 * kib);
  for (Bytes offset = 0; offset < from.size(); offset += std::ssize(block)) {
    copy.write(offset, std::span(block).first(from.read_up_to(offset, block)));
  }
  rename_durably(copy.path(), to);
}

}  // namespace

JobState::JobState(fs::path path) : path_(std::move(path)) {
  if (path_.empty()) return;
  lock_.emplace(fs::path(path_) += ".lock", "another run is working on this job");
  if (!fs::exists(path_)) return;
  open();
  if (database_->number("SELECT count(*) FROM sqlite_master") == 0) return;
  if (database_->number("PRAGMA application_id") != application_id) {
    refuse("{} belongs to another program; choose another output", path_.string());
  }
  version_ = database_->number("PRAGMA user_version");
}

void JobState::open() {
  if (!path_.empty()) keep_sqlite_out(file_.emplace(path_, O_RDWR | O_CREAT, private_mode));
  database_.emplace(path_).execute("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON");
}

// In a new file, so that no page of the old job is left.
void JobState::start_afresh() {
  database_.reset();
  if (!path_.empty()) {
    fs::remove(path_);
    fs::remove(journal_of(path_));
    sync_folder(path_.parent_path());  // or a crash could pair the new file with the old journal
  }
  open();
}

void JobState::commit() {
  database_->execute("COMMIT");
  if (file_) committed_bytes_ = file_->size();
}

void JobState::keep_in_place() {
  if (!file_) return;
  lock_->check();
  const bool is_whole = file_->size() == committed_bytes_;
  if (is_whole && is_at_its_path(*file_)) return;
  if (!is_whole || fs::exists(path_)) fail("{} changed under the running job", path_.string());
  warn("{} was moved or deleted; writing it again", path_.string());
  database_.reset();
  copy_privately(*file_, path_);
  open();
}

std::optional<JobRecord> JobState::record() const {
  if (!version_) return std::nullopt;
  if (*version_ < 1 || *version_ > format_version) {
    refuse(
        "{} has format version {} and this Spillway reads up to version {}; finish the job with "
        "the Spillway that began it, or start again with --overwrite",
        path_.string(), *version_, format_version);
  }
  Statement job(*database_, "SELECT * FROM job");
  job.step();
  JobRecord record{job.number(0), job.number(1), static_cast<std::uint64_t>(job.number(2))};
  if (!job.text(3).empty()) {
    record.precision.emplace(parse_dtype(job.text(3)), parse_quantization(job.text(4)));
  }
  for (Statement setting(*database_, "SELECT name, value FROM settings"); setting.step();) {
    record.settings.emplace(setting.text(0), setting.text(1));
  }
  return record;
}

void JobState::begin(const JobRecord& record, Keep keep) {
  if (lock_) lock_->check();
  if (keep == Keep::nothing) start_afresh();
  if (file_) {  // version 1 left them open to others
    ::chmod(path_.c_str(), private_mode);
    ::chmod(journal_of(path_).c_str(), private_mode);
  }
  database_->execute(fmt::format("BEGIN; PRAGMA application_id = {}; PRAGMA user_version = {}",
                                 application_id, format_version));
  if (keep == Keep::nothing) {
    database_->execute(row_table);
  } else if (version_ == 1) {
    database_->execute(from_version_1);
  }
  if (keep == Keep::answered_rows) database_->execute("DELETE FROM finished WHERE error != ''");
  database_->execute(record_tables);
  Statement(*database_, "INSERT INTO job VALUES(?, ?, ?, ?, ?)")
      .with(record.created, record.rows, record.input_hash,
            record.precision ? name_of(record.precision->type) : "",
            record.precision ? name_of(record.precision->quantization) : "")
      .step();
  Statement insert(*database_, "INSERT INTO settings VALUES(?, ?)");
  for (const auto& [name, value] : record.settings) insert.with(name, value).step();
  commit();
  if (file_) sync_folder(path_.parent_path());
  version_ = format_version;
}

void JobState::add(std::span<const FinishedRow> rows) {
  keep_in_place();
  database_->execute("BEGIN");
  Statement insert(*database_, "INSERT INTO finished VALUES(?, ?, ?, ?, ?, ?, ?, ?)");
  for (const FinishedRow& row : rows) {
    insert
        .with(row.index, row.line, row.input_hash, row.cut, row.truncated, row.error, row.text,
              row.unknown_tokens)
        .step();
  }
  commit();
}

// Version 1 is read as it is, since only `begin` may change the file.
std::string_view JobState::unknown_tokens_column() const {
  return version_ == 1 ? "0" : "unknown_tokens";
}

JobProgress JobState::count(Keep kept) const {
  if (kept == Keep::nothing) return {};
  Statement sums(*database_,
                 fmt::format("SELECT count(*), sum(error != ''), sum(cut), sum(truncated), "
                             "sum({0} > 0), sum({0}) FROM finished WHERE ? OR error = ''",
                             unknown_tokens_column()));
  sums.with(kept == Keep::all_rows).step();
  return {.finished = sums.number(0),
          .failed = sums.number(1),
          .cut = sums.number(2),
          .truncated = sums.number(3),
          .with_unknown_tokens = sums.number(4),
          .unknown_tokens = sums.number(5)};
}

std::optional<FinishedRow> JobState::Cursor::next() {
  if (!query_.step()) return std::nullopt;
  return FinishedRow{.index = query_.number(0),
                     .line = query_.number(1),
                     .input_hash = static_cast<std::uint64_t>(query_.number(2)),
                     .text = std::string(query_.text(6)),
                     .error = std::string(query_.text(5)),
                     .cut = query_.number(3) != 0,
                     .truncated = query_.number(4) != 0,
                     .unknown_tokens = query_.number(7)};
}

std::string JobState::select_rows(std::string_view condition) const {
  return fmt::format(
      "SELECT row_index, line, input_hash, cut, truncated, error, output, {} FROM finished "
      "WHERE {} ORDER BY row_index",
      unknown_tokens_column(), condition);
}

JobState::Cursor JobState::rows_from(std::int64_t index) const {
  Statement query(*database_, select_rows("row_index >= ?"));
  return Cursor(std::move(query.with(index)));
}

JobState::Cursor JobState::failed_rows() const {
  return Cursor({*database_, select_rows("error != ''")});
}

}  // namespace spillway
