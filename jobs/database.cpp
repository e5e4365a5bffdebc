#include "jobs/database.h"

#include <sqlite3.h>

#include <cstring>

#include "base/error.h"

namespace spillway {

Database::Database(const std::filesystem::path& path)
    : name_(path.empty() ? "the job's temporary state" : path.string()),
      handle_(nullptr, sqlite3_close) {
  sqlite3* handle = nullptr;
  const int status = sqlite3_open_v2(path.c_str(), &handle,
                                     SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, "unix-none");
  handle_.reset(handle);
  if (status != SQLITE_OK) {
    refuse("cannot open {}: {}", name_, std::strerror(sqlite3_system_errno(handle)));
  }
  execute("PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -1024");  // in KiB
}

void Database::execute(const std::string& statements) const {
  check(sqlite3_exec(handle_.get(), statements.c_str(), nullptr, nullptr, nullptr));
}

std::int64_t Database::number(std::string_view query) const {
  Statement statement(*this, query);
  return statement.step() ? statement.number(0) : 0;
}

int Database::changed_rows() const { return sqlite3_changes(handle_.get()); }

void Database::check(int status) const {
  switch (status) {
    case SQLITE_OK:
    case SQLITE_ROW:
    case SQLITE_DONE:
      return;
    case SQLITE_NOTADB:
    case SQLITE_CORRUPT:
      refuse("{} is damaged or is not a job's state; delete it to start again", name_);
    case SQLITE_FULL:
      fail("cannot write {}: the disk is full", name_);
    case SQLITE_IOERR:
      fail("cannot use {}: {}", name_, std::strerror(sqlite3_system_errno(handle_.get())));
    default:
      fail("cannot use {}: {}", name_, sqlite3_errmsg(handle_.get()));
  }
}

Statement::Statement(const Database& database, std::string_view text)
    : database_(&database), handle_(nullptr, sqlite3_finalize) {
  sqlite3_stmt* handle = nullptr;
  database.check(
      sqlite3_prepare_v2(database.handle_.get(), text.data(), text.size(), &handle, nullptr));
  handle_.reset(handle);
}

bool Statement::step() {
  const int status = sqlite3_step(handle_.get());
  database_->check(status);
  return status == SQLITE_ROW;
}

std::int64_t Statement::number(int column) const {
  return sqlite3_column_int64(handle_.get(), column);
}

std::string_view Statement::text(int column) const {
  const auto* start = reinterpret_cast<const char*>(sqlite3_column_text(handle_.get(), column));
  return {start, static_cast<std::size_t>(sqlite3_column_bytes(handle_.get(), column))};
}

void Statement::reset() { sqlite3_reset(handle_.get()); }

void Statement::bind(int place, std::int64_t value) {
  database_->check(sqlite3_bind_int64(handle_.get(), place, value));
}

void Statement::bind(int place, std::string_view value) {
  database_->check(
      sqlite3_bind_text(handle_.get(), place, value.data(), value.size(), SQLITE_STATIC));
}

}  // namespace spillway
