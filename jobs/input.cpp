#include "jobs/input.h"

#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <cctype>
#include <ranges>
#include <string_view>

#include "base/error.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

constexpr Bytes block_bytes = 256 * kib;
constexpr auto byte_order_mark = "\xEF\xBB\xBF"sv;
constexpr auto white_space = " \t\r\n"sv;

std::string extension_of(const fs::path& path) {
  return boost::to_lower_copy(path.extension().string());
}

std::string read_block(const File& file, Bytes offset) {
  std::string block(block_bytes, '\0');
  block.resize(file.read_up_to(offset, std::as_writable_bytes(std::span(block))));
  return block;
}

struct OtherFormat {
  std::string_view name;
  std::string_view extensions;  // each followed by a space
  std::string_view magic;       // what such a file starts with, if anything
};

constexpr OtherFormat other_formats[] = {
    {"a table", ".csv .tsv ", ""},
    {"a Parquet table", ".parquet .pq ", "PAR1\x15"},
    {"an Arrow table", ".arrow .feather .ipc ", "ARROW1\0"sv},
    {"a spreadsheet or ZIP archive", ".xlsx .xlsm .ods .zip ", "PK\x03\x04"},
    {"an Office document", ".xls .doc .docx .odt ", "\xD0\xCF\x11\xE0"},
    {"a PDF document", ".pdf ", "%PDF-"},
    {"an SQLite database", ".db .sqlite .sqlite3 ", "SQLite format 3\0"sv},
    {"a file compressed with gzip", ".gz .tgz ", "\x1F\x8B"},
    {"a file compressed with zstd", ".zst .zstd ", "\x28\xB5\x2F\xFD"},
    {"a file compressed with xz", ".xz ", "\xFD\x37zXZ"},
    {"a file compressed with bzip2", ".bz2 ", "BZh91AY&SY"},
    {"a file compressed with LZ4", ".lz4 ", "\x04\x22\x4D\x18"},
    {"a binary file", ".7z .avro .h5 .hdf5 .npy .npz .orc .pickle .pkl .tar ", ""},
};

// Read as UTF-8, each of these would give a wrong answer or an obscure error for every row.
void refuse_other_encodings(std::string_view start, std::string_view name) {
  if (start.starts_with("\xFF\xFE\0\0"sv) || start.starts_with("\0\0\xFE\xFF"sv)) {
    refuse("{} is UTF-32; save it as UTF-8", name);
  }
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) {
    refuse("{} is UTF-16; save it as UTF-8", name);
  }
  for (const OtherFormat& format : other_formats) {
    if (format.magic.empty() || !start.starts_with(format.magic)) continue;
    refuse("{} is {}; give one prompt a line as .txt, or one object a line as .jsonl", name,
           format.name);
  }
  if (start.substr(0, 64).find('\0') != std::string_view::npos) {
    refuse("{} is a binary file or UTF-16, not UTF-8 text: it holds NUL bytes", name);
  }
}

File spool(int pipe, const fs::path& folder, std::string_view name) {
  File copy(temporary_name(folder / ".spillway-input"), O_RDWR | O_CREAT | O_EXCL, 0600);
  fs::remove(copy.path());
  std::string block(block_bytes, '\0');
  for (Bytes offset = 0;;) {
    const auto got = TEMP_FAILURE_RETRY(::read(pipe, block.data(), block.size()));
    if (got < 0) refuse("cannot read {}: {}", name, last_error());
    if (got == 0) return copy;
    if (offset == 0) refuse_other_encodings(std::string_view(block).substr(0, got), name);
    copy.write(offset, std::as_bytes(std::span(block).first(got)));
    offset += got;
  }
}

File open_seekable(const fs::path& path, const fs::path& spool_folder, std::string_view name) {
  // Opening stdin again would go back over what another program has read.
  const bool is_stdin = path == "-" || path == "/dev/stdin";
  if (is_stdin && ::lseek(STDIN_FILENO, 0, SEEK_CUR) != 0) {
    return spool(STDIN_FILENO, spool_folder, name);
  }
  File file(is_stdin ? "/dev/stdin" : path, O_RDONLY);
  if (fs::is_regular_file(file.path())) return file;
  return spool(file.descriptor(), spool_folder, name);
}

bool has_request_line(std::string_view text) {
  return std::ranges::any_of(std::views::split(text, '\n'), [](const auto& letters) {
    const std::string_view line(letters.begin(), letters.end());
    const auto has = [&](std::string_view key) { return line.find(key) != std::string_view::npos; };
    return line.starts_with('{') && (has(R"("prompt")") || has(R"("messages")"));
  });
}

// Goes by the extension or, failing that, by the first lines, some of which may be malformed.
bool holds_json_lines(const fs::path& path, std::string_view start, std::string_view name) {
  const std::string extension = extension_of(path);
  if (extension == ".txt") return false;
  if (extension == ".csv" || extension == ".tsv") {
    refuse("{} is a table; give one prompt a line as .txt, or one object a line as .jsonl", name);
  }
  if (start.starts_with(byte_order_mark)) start.remove_prefix(byte_order_mark.size());
  start.remove_prefix(std::min(start.find_first_not_of(white_space), start.size()));
  if (!has_json_extension(path) && !start.starts_with('{') && !has_request_line(start))
    return false;

  const auto first_line = start.substr(0, start.find_first_of("\r\n"));
  if (first_line == "{" || first_line == "[" || first_line.starts_with("[{")) {
    refuse(
        "{} must hold one JSON object a line; `jq -c .` joins lines, `jq -c '.[]'` unpacks a list",
        name);
  }
  return true;
}

// A carriage return inside a line is text, so such a file would pass for a single row.
void refuse_carriage_return_lines(std::string_view start, std::string_view name) {
  start = start.substr(0, start.find_last_not_of(white_space) + 1);
  if (start.find('\n') == std::string_view::npos && start.find('\r') != std::string_view::npos) {
    refuse("the lines of {} end in a bare carriage return; save it with LF or CRLF", name);
  }
}

}  // namespace

bool has_json_extension(const fs::path& path) {
  const std::string extension = extension_of(path);
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
}

std::string_view other_format_by_name(const fs::path& path) {
  if (!path.has_extension()) return {};
  const std::string extension = extension_of(path) + ' ';
  for (const OtherFormat& format : other_formats) {
    if (format.extensions.find(extension) != std::string_view::npos) return format.name;
  }
  return {};
}

bool Row::blank() const {
  return !too_long() && text.find_first_not_of(white_space) == std::string::npos;
}

std::uint64_t Row::hash() const { return XXH3_64bits_withSeed(text.data(), text.size(), index); }

Input::Input(const fs::path& path, const fs::path& spool_folder)
    : name_(path == "-" ? "standard input" : path.string()),
      file_(open_seekable(path, spool_folder, name_)) {
  const std::string start = read_block(file_, 0);
  refuse_other_encodings(start, name_);
  refuse_carriage_return_lines(start, name_);
  is_json_ = holds_json_lines(path, start, name_);
}

std::optional<Row> Input::Reader::next() {
  while (auto text = next_line()) {
    Row row{.index = rows_, .line = ++lines_, .text = std::move(*text)};
    if (input_->is_json_ && row.blank()) continue;
    ++rows_;
    return row;
  }
  return std::nullopt;
}

std::optional<std::string> Input::Reader::next_line() {
  // Enough that an overlong line is still overlong without its byte order mark and line end.
  constexpr std::size_t kept_bytes = max_line_bytes + 8;
  std::string line;
  bool ended = false;
  while (!ended && (used_ < block_.size() || refill())) {
    const std::size_t end = std::min(block_.find('\n', used_), block_.size());
    line.append(block_, used_, std::min(end - used_, kept_bytes - line.size()));
    ended = end < block_.size();
    used_ = end + 1;
  }
  // Files joined with `cat` have a byte order mark on later lines too.
  if (line.starts_with(byte_order_mark)) line.erase(0, byte_order_mark.size());
  if (!ended && line.empty()) return std::nullopt;
  line.erase(line.find_last_not_of('\r') + 1);
  return line;
}

bool Input::Reader::refill() {
  block_ = read_block(input_->file_, offset_);
  offset_ += std::ssize(block_);
  used_ = 0;
  return !block_.empty();
}

}  // namespace spillway
