#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/engine.h"
#include "coordinator/requests/workload.h"

namespace spillway {

struct JobSpec {
  std::filesystem::path input;   // "-" is stdin
  std::filesystem::path output;  // "-" is stdout
  Request defaults;
  std::string defaults_json = "{}";  // the same as request fields, which a resumed job must match
  std::string output_key = "output";
  bool openai_only = false;  // every row must be a line of OpenAI's Batch format
  std::string only_url;      // if set, such a line fails unless it has this url
  bool instruct = false;     // the model is an instruct model
  bool overwrite = false;
  bool retry_failed = false;
  // Once asked to stop, how long rows that have started may take to finish.
  std::chrono::seconds grace{0};
  RequestMemory memory{std::numeric_limits<Bytes>::max()};  // the most that a plan could give
  std::uint64_t id_salt = 0;                                // see RowFormat
};

// Counted over every run of the job.
struct JobProgress {
  std::int64_t rows = 0;
  std::int64_t finished = 0;  // failed ones included
  std::int64_t failed = 0;
  std::int64_t cut = 0;        // an answer ended at its length limit
  std::int64_t truncated = 0;  // the prompt was shortened to fit
  std::int64_t with_unknown_tokens = 0;
  std::int64_t unknown_tokens = 0;  // in all of those rows

  bool complete() const { return finished == rows; }
};

struct FinishedRow {
  std::int64_t index = 0;  // among the rows, from 0
  std::int64_t line = 0;   // of the input, from 1
  std::uint64_t input_hash = 0;
  std::string text;   // its line of the output, without the newline
  std::string error;  // empty unless it failed
  bool cut = false;
  bool truncated = false;
  std::int64_t unknown_tokens = 0;  // that the model wrote, and its text lacks

  bool failed() const { return !error.empty(); }
};

using RowVisitor = std::function<void(const FinishedRow&)>;

// What a pass over the input found, for planning. It lasts as long as its Job.
struct InputSample {
  RequestSample typical;  // evenly spread
  RequestSample largest;  // the longest prompts and the longest answers
  std::int64_t largest_count = 0;
  Bytes longest_line = 0;
  bool has_raw_prompts = false;
  std::vector<std::string> unread_fields;  // copied to the output, and otherwise ignored
};

// A batch job: a file of requests and a file of answers, row for row. Finished rows are kept in a
// database beside the output, so a Job with the same spec resumes however the last one ended. One
// thread uses a Job; any may call `progress`.
class Job {
 public:
  // Reads the input through, locks the job and refuses whatever differs from its earlier runs.
  // Changes nothing.
  Job(JobSpec spec, const Model& model);
  ~Job();

  JobProgress progress() const;
  InputSample sample() const;
  bool sends_lines_as_chats() const;
  bool writes_text() const;  // rather than JSON

  // The precision of earlier runs; `require_precision` refuses any other.
  std::optional<Precision> precision() const;
  void require_precision(Precision wanted) const;

  // Refuses defaults that would fail every line of a text file, such as an unknown language.
  void require_usable_defaults(const RequestPreparer& preparer) const;

  // Prepares every unfinished row without running it, and calls `visit` on those that would fail.
  // Returns the prompt tokens of the others.
  std::int64_t check(const RequestPreparer& preparer, const RowVisitor& visit);

  // Runs until the job is complete or `should_stop`, polled about ten times a second, returns true.
  // Throws if the engine or a disk fails; finished rows are kept.
  void run(Engine& engine, const RequestPreparer& preparer, Precision precision,
           const std::function<bool()>& should_stop);

  // All that `run` would do for a job that is already complete, which needs no engine.
  void restore_output();

  // In input order.
  void visit_failed(const RowVisitor& visit) const;

  // The database of the job that writes `output`.
  static std::filesystem::path state_path(const std::filesystem::path& output);
  // The list of failures beside a text `output`.
  static std::filesystem::path errors_path(const std::filesystem::path& output);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace spillway
