#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

struct sqlite3;
struct sqlite3_stmt;

namespace spillway {

// An SQLite connection. Errors name the file; one that is no database is a Refusal. It takes no
// locks and needs no shared memory, which shared file systems may lack: the caller keeps others
// out.
class Database {
 public:
  // An empty path gives a private database that goes when it is closed.
  explicit Database(const std::filesystem::path& path);

  void execute(const std::string& statements) const;
  std::int64_t number(std::string_view query) const;
  int changed_rows() const;  // by the last statement

 private:
  friend class Statement;
  void check(int status) const;

  std::string name_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
};

class Statement {
 public:
  Statement(const Database& database, std::string_view text);

  // Starts again with these parameters. Text must last until the final `step`.
  template <typename... Values>
  Statement& with(const Values&... values) {
    reset();
    int place = 0;
    (bind(++place, values), ...);
    return *this;
  }

  // Whether there is another row to read.
  bool step();
  std::int64_t number(int column) const;
  std::string_view text(int column) const;

 private:
  void reset();
  void bind(int place, std::int64_t value);
  void bind(int place, std::string_view value);

  const Database* database_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> handle_;
};

}  // namespace spillway
