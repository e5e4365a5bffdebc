#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"

namespace spillway {

constexpr Bytes max_line_bytes = 4 * mib;

// One line of input, which gets one line of output.
struct Row {
  std::int64_t index = 0;  // among the rows, from 0
  std::int64_t line = 0;   // from 1
  std::string text;        // without its line end; only the start, if it is too long

  bool too_long() const { return std::ssize(text) > max_line_bytes; }
  bool blank() const;
  std::uint64_t hash() const;  // of the index and the text
};

// A job's input, which can be read any number of times.
class Input {
 public:
  // A pipe is first copied to a nameless file in `spool_folder`. Refuses what is not a file of
  // UTF-8 lines, naming what it is instead.
  Input(const std::filesystem::path& path, const std::filesystem::path& spool_folder);

  const std::string& name() const { return name_; }
  bool is_json() const { return is_json_; }

  // Blank lines are skipped in JSON Lines. In text they are rows, so that lines stay aligned.
  class Reader {
   public:
    explicit Reader(const Input& input) : input_(&input) {}
    std::optional<Row> next();

   private:
    std::optional<std::string> next_line();
    bool refill();

    const Input* input_;
    std::string block_;
    std::size_t used_ = 0;  // of `block_`
    Bytes offset_ = 0;      // of the next block
    std::int64_t lines_ = 0;
    std::int64_t rows_ = 0;
  };

 private:
  std::string name_;
  File file_;
  bool is_json_;
};

bool has_json_extension(const std::filesystem::path& path);

// The format that the extension names, such as "a table", if it is neither text nor JSON Lines.
std::string_view other_format_by_name(const std::filesystem::path& path);

}  // namespace spillway
