#include "jobs/input_scan.h"

#include <xxhash.h>

#include <algorithm>
#include <map>
#include <set>
#include <variant>

#include "base/error.h"
#include "jobs/database.h"

namespace spillway {
namespace {

using Kind = RowFormat::Kind;

// Between `size` and twice as many requests, evenly spaced however many are offered.
class EvenSample {
 public:
  void offer(RequestPlace request) {
    if (offered_++ % stride_ != 0) return;
    kept_.push_back(request);
    if (kept_.size() < 2 * size) return;
    for (std::size_t place = 1; place < size; ++place) kept_[place] = kept_[2 * place];
    kept_.resize(size);
    stride_ *= 2;
  }

  Sample sample() const { return {kept_.begin(), kept_.end()}; }

 private:
  static constexpr std::size_t size = 64;
  std::vector<RequestPlace> kept_;
  std::int64_t offered_ = 0;
  std::int64_t stride_ = 1;
};

// The few largest by bytes. One is not enough: bytes only hint at tokens, and it may be refused.
class HeaviestSample {
 public:
  void offer(RequestPlace request, std::int64_t weight) {
    if (kept_.size() == size && weight <= kept_.begin()->first) return;
    kept_.emplace(weight, request);
    if (kept_.size() > size) kept_.erase(kept_.begin());
  }

  void add_to(Sample& sample) const {
    for (const auto& [weight, request] : kept_) sample.insert(request);
  }

 private:
  static constexpr std::size_t size = 8;
  std::multimap<std::int64_t, RequestPlace> kept_;
};

// Hashes of OpenAI lines' ids, in a temporary database so that memory does not grow with the input.
class CustomIds {
 public:
  CustomIds() { database_.execute("BEGIN"); }

  // The line that had this id first.
  std::int64_t first_line(const std::string& id, std::int64_t line) {
    const XXH128_hash_t hash = XXH3_128bits(id.data(), id.size());
    insert_.with(hash.high64, hash.low64, line).step();
    if (database_.changed_rows() > 0) return line;
    Statement first(database_, "SELECT line FROM ids WHERE high = ? AND low = ?");
    first.with(hash.high64, hash.low64).step();
    return first.number(0);
  }

 private:
  static Database with_table() {
    Database database("");
    database.execute("CREATE TABLE ids(high, low, line, PRIMARY KEY(high, low)) WITHOUT ROWID");
    return database;
  }

  Database database_ = with_table();
  Statement insert_{database_, "INSERT OR IGNORE INTO ids VALUES(?, ?, ?)"};
};

std::int64_t answer_weight(const Request& request) {
  constexpr std::int64_t unlimited = 1 << 20;
  const int sequences = std::max(request.n.value_or(1), request.num_beams.value_or(1));
  return sequences * (request.max_tokens ? *request.max_tokens : unlimited);
}

RowFormat format_from_names(const Input& input, const JobSpec& spec) {
  if (spec.output_key.empty() || spec.output_key == "error" ||
      std::ranges::count(request_fields(), spec.output_key) > 0) {
    refuse("--output-key cannot be \"{}\"; choose a name that rows do not use", spec.output_key);
  }
  const Kind kind = spec.openai_only                  ? Kind::openai
                    : input.is_json()                 ? Kind::json
                    : has_json_extension(spec.output) ? Kind::text_to_json
                                                      : Kind::text;
  const Request& defaults = spec.defaults;
  if (kind == Kind::text &&
      (defaults.n > 1 || defaults.logprobs || defaults.return_token_ids == true)) {
    refuse(
        "a line of text has no room for --n, --logprobs or --return-token-ids; name a .jsonl "
        "output");
  }
  return {.kind = kind, .defaults = defaults, .output_key = spec.output_key};
}

// Finds input fields whose names clash with the answer's or the error's.
class FieldWatch {
 public:
  explicit FieldWatch(std::string output_key) : output_key_(std::move(output_key)) {}

  void see(const ParsedRow& row) {
    for (const std::string& field : row.unread_fields) {
      if (field == output_key_ || field == "error" || field == spare_error_key_) {
        first_lines_.try_emplace(field, row.source.line);
      }
      if (names_.size() < max_names) names_.insert(field.substr(0, longest_name));
    }
  }

  // Errors keep their usual name unless the input has it and the user chose the answers' name.
  std::string error_key() const {
    return first_lines_.contains("error") && output_key_ != "output" ? spare_error_key_ : "error";
  }

  void refuse_clashes(const Input& input) const {
    for (const std::string& key : {output_key_, error_key()}) {
      if (!first_lines_.contains(key)) continue;
      refuse(
          "line {} of {} has a field \"{}\", which the job would overwrite; give the answers "
          "another name with --output-key",
          first_lines_.at(key), input.name(), key);
    }
  }

  std::vector<std::string> names() const { return {names_.begin(), names_.end()}; }

 private:
  static constexpr std::size_t max_names = 12;
  static constexpr std::size_t longest_name = 40;
  std::string output_key_;
  std::string spare_error_key_ = output_key_ + "_error";
  std::map<std::string, std::int64_t> first_lines_;
  std::set<std::string> names_;
};

}  // namespace

InputScan scan_input(const Input& input, const JobSpec& spec) {
  InputScan scan{.format = format_from_names(input, spec)};
  scan.format.memory = spec.memory;
  FieldWatch fields(spec.output_key);
  EvenSample typical;
  HeaviestSample prompts;
  HeaviestSample answers;
  CustomIds ids;
  bool shape_known = false;

  for (Input::Reader reader(input); auto source = reader.next();) {
    ++scan.rows;
    scan.hash += source->hash();
    const ParsedRow row = scan.format.parse(std::move(*source));
    if (!shape_known && row.shape == ParsedRow::Shape::openai && !spec.openai_only) {
      scan.format.kind = Kind::mostly_openai;
    }
    shape_known |= row.shape != ParsedRow::Shape::error_only;
    fields.see(row);
    if (row.custom_id != "null" && !scan.repeated_id) {
      const std::int64_t first = ids.first_line(row.custom_id, row.source.line);
      if (first != row.source.line) scan.repeated_id.emplace(first, row.source.line);
    }
    for (std::size_t request = 0; request < row.requests.size(); ++request) {
      const RequestPlace place{row.source.index, request};
      scan.longest_line = std::max(scan.longest_line, std::ssize(row.source.text));
      scan.has_raw_prompts |= !std::holds_alternative<Chat>(row.requests[request].prompt);
      typical.offer(place);
      prompts.offer(place, std::ssize(row.source.text));
      answers.offer(place, answer_weight(row.requests[request]));
    }
  }

  fields.refuse_clashes(input);
  scan.format.error_key = fields.error_key();
  scan.unread_fields = fields.names();
  scan.typical = typical.sample();
  prompts.add_to(scan.largest);
  answers.add_to(scan.largest);
  return scan;
}

void read_sample(const Input& input, const RowFormat& format, const Sample& sample,
                 const std::function<void(const Request&)>& visit) {
  Input::Reader reader(input);
  for (auto wanted = sample.begin(); wanted != sample.end();) {
    auto source = reader.next();
    if (!source) fail("{} changed under the running job", input.name());
    if (source->index != wanted->row) continue;
    const ParsedRow row = format.parse(std::move(*source));
    for (; wanted != sample.end() && wanted->row == row.source.index; ++wanted) {
      visit(row.requests.at(wanted->request));
    }
  }
}

}  // namespace spillway
