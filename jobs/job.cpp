#include "jobs/job.h"

#include <algorithm>
#include <ctime>
#include <mutex>

#include "base/error.h"
#include "base/standard_output.h"
#include "coordinator/requests/chat_prompt.h"
#include "jobs/changes.h"
#include "jobs/file_watch.h"
#include "jobs/input_scan.h"
#include "jobs/output.h"
#include "jobs/runner.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
using Keep = JobState::Keep;

fs::path source_of(const JobSpec& spec) { return spec.input == "-" ? "/dev/stdin" : spec.input; }

JobSpec with_checked_paths(JobSpec spec) {
  const fs::path source = source_of(spec);
  const fs::path target = is_stdout(spec.output) ? stdout_path() : spec.output;
  if (std::error_code missing;
      fs::is_regular_file(source, missing) && fs::equivalent(source, target, missing)) {
    refuse("{} is both the input and the output; choose another output",
           (is_stream(spec.output) ? source : target).string());
  }
  if (is_stdout(spec.output) && !stdout_is_checked()) {
    refuse(
        "rank 0 cannot reach its launcher's standard output, and the launcher could lose rows "
        "without failing; name a file with --output");
  }
  if (is_stream(spec.output)) return spec;
  if (fs::is_directory(spec.output)) refuse("the output {} is a folder", spec.output.string());
  if (const auto folder = fs::absolute(spec.output).parent_path(); !fs::is_directory(folder)) {
    refuse("the output's folder {} does not exist", folder.string());
  }
  return spec;
}

void refuse_to_replace(const fs::path& path) {
  if (!fs::exists(path) || fs::is_empty(path)) return;
  refuse(
      "{} exists and is not the output of a job that can be resumed; choose another name, or "
      "replace it with --overwrite",
      path.string());
}

fs::path spool_folder(const fs::path& output) {
  return is_stream(output) ? fs::temp_directory_path() : Job::state_path(output).parent_path();
}

// The rows that earlier runs left to do, a window at a time.
class UnfinishedRows {
 public:
  UnfinishedRows(const Input& input, const JobState& state, Keep kept)
      : reader_(input), state_(state), kept_(kept) {}

  bool exhausted() const { return exhausted_; }

  std::vector<Row> next_window(Bytes window_bytes) {
    std::vector<Row> window;
    auto saved = kept_ == Keep::nothing ? std::nullopt : std::optional(state_.rows_from(read_));
    auto finished = saved ? saved->next() : std::nullopt;
    for (Bytes bytes = 0; window.size() < window_rows && bytes < window_bytes; ++read_) {
      auto row = reader_.next();
      exhausted_ = !row;
      if (exhausted_) break;
      if (finished && finished->index == row->index) {
        const bool stands = kept_ == Keep::all_rows || !finished->failed();
        finished = saved->next();
        if (stands) continue;
      }
      bytes += std::ssize(row->text);
      window.push_back(std::move(*row));
    }
    return window;
  }

 private:
  Input::Reader reader_;
  const JobState& state_;
  Keep kept_;
  std::int64_t read_ = 0;
  bool exhausted_ = false;
};

}  // namespace

struct Job::Parts {
  Parts(JobSpec given, const Model& model)
      : spec(with_checked_paths(std::move(given))),
        state(is_stream(spec.output) ? fs::path() : state_path(spec.output)),
        before(spec.overwrite ? std::nullopt : state.record()),
        watch(spec.input, model),
        input(spec.input, spool_folder(spec.output)),
        scan(scan_input(input, settle_chat_mode())),
        record{.created = std::time(nullptr),
               .rows = scan.rows,
               .input_hash = scan.hash,
               .settings = settings_of(spec, scan.format, model)},
        output(spec.output, output_mode(source_of(spec), spool_folder(spec.output))) {
    if (before) {
      take_up_earlier_runs();
    } else {
      check_new_job();
    }
    scan.format.only_url = spec.only_url;
    scan.format.id_salt = spec.id_salt;
    scan.format.model = model.name;
    scan.format.created = record.created;
    progress = state.count(kept);
    progress.rows = scan.rows;
  }

  // Without --chat or --raw, a resumed job keeps the mode that it began in.
  const JobSpec& settle_chat_mode() {
    auto& chat = spec.defaults.chat;
    if (!chat) chat = before ? before->settings.contains("--chat") : spec.instruct;
    return spec;
  }

  bool lists_errors() const {
    return scan.format.kind == RowFormat::Kind::text && !is_stream(spec.output);
  }

  void refuse_repeated_ids() const {
    if (!scan.repeated_id) return;
    refuse("lines {} and {} of {} have the same custom_id; give each line its own",
           scan.repeated_id->first, scan.repeated_id->second, input.name());
  }

  // A job that has begun may finish under the name and with the ids that it has.
  void check_new_job() const {
    refuse_repeated_ids();
    if (is_stream(spec.output)) return;
    refuse_unwritten_format(spec.output);
    if (spec.overwrite) return;
    refuse_to_replace(spec.output);
    if (lists_errors()) refuse_to_replace(errors_path(spec.output));
  }

  void take_up_earlier_runs() {
    if (before->input_hash != record.input_hash) refuse_repeated_ids();
    refuse_changes(spec, *before, record, input, state);
    record.created = before->created;
    record.precision = before->precision;
    kept = spec.retry_failed ? Keep::answered_rows : Keep::all_rows;
    output.resume(state, kept);
  }

  void prepare_unfinished(const RequestPreparer& preparer,
                          const std::function<void(const ReadyRow&)>& visit) const {
    for (UnfinishedRows rows(input, state, kept); !rows.exhausted();) {
      for (Row& row : rows.next_window(mib)) {
        visit(prepare_row(preparer, scan.format, std::move(row)));
      }
    }
  }

  // The first write to disk. The output is truncated before the state drops any row, so that the
  // output is never ahead of the state.
  void begin() {
    if (begun) return;
    output.open();
    if (!before && lists_errors()) fs::remove(errors_path(spec.output));
    state.begin(record, kept);
    output.catch_up(state);
    kept = Keep::all_rows;
    begun = true;
  }

  void save(const std::vector<FinishedRow>& rows) {
    if (rows.empty()) return;
    watch.check();  // or these rows might come from changed weights
    state.add(rows);
    output.catch_up(state);
    const std::lock_guard lock(progress_mutex);
    for (const FinishedRow& row : rows) {
      ++progress.finished;
      progress.failed += row.failed();
      progress.cut += row.cut;
      progress.truncated += row.truncated;
      progress.with_unknown_tokens += row.unknown_tokens > 0;
      progress.unknown_tokens += row.unknown_tokens;
    }
  }

  void finish() {
    state.keep_in_place();
    output.finish(state);
  }

  JobSpec spec;
  JobState state;
  std::optional<JobRecord> before;  // unset for a new job
  FileWatch watch;
  Input input;
  InputScan scan;
  JobRecord record;
  Output output;
  Keep kept = Keep::nothing;  // of the rows in `state`
  bool begun = false;
  std::mutex progress_mutex;
  JobProgress progress;
};

Job::Job(JobSpec spec, const Model& model)
    : parts_(std::make_unique<Parts>(std::move(spec), model)) {}

Job::~Job() = default;

JobProgress Job::progress() const {
  const std::lock_guard lock(parts_->progress_mutex);
  return parts_->progress;
}

InputSample Job::sample() const {
  const InputScan& scan = parts_->scan;
  const auto reader = [&](const Sample& sample) -> RequestSample {
    return [&job = *parts_, &sample](const auto& visit) {
      read_sample(job.input, job.scan.format, sample, visit);
    };
  };
  return {.typical = reader(scan.typical),
          .largest = reader(scan.largest),
          .largest_count = std::ssize(scan.largest),
          .longest_line = scan.longest_line,
          .has_raw_prompts = scan.has_raw_prompts,
          .unread_fields = scan.unread_fields};
}

bool Job::sends_lines_as_chats() const {
  return !parts_->input.is_json() && parts_->spec.defaults.chat == true;
}

bool Job::writes_text() const { return parts_->scan.format.kind == RowFormat::Kind::text; }

std::optional<Precision> Job::precision() const { return parts_->record.precision; }

void Job::require_precision(Precision wanted) const {
  const auto require_same = [&](std::string_view flag, auto was, auto is) {
    if (was == is) return;
    refuse("cannot resume the job that writes {}: {} was {} and is now {}",
           parts_->spec.output.string(), flag, name_of(was), name_of(is));
  };
  const Precision before = precision().value_or(wanted);
  require_same("--dtype", before.type, wanted.type);
  require_same("--quantize", before.quantization, wanted.quantization);
}

void Job::require_usable_defaults(const RequestPreparer& preparer) const {
  if (parts_->input.is_json()) return;
  preparer.prepare(request_for_text("a", parts_->spec.defaults));
}

std::int64_t Job::check(const RequestPreparer& preparer, const RowVisitor& visit) {
  std::int64_t tokens = 0;
  parts_->prepare_unfinished(preparer, [&](const ReadyRow& ready) {
    for (const Prepared& request : ready.requests) tokens += std::ssize(prompt_tokens(*request));
    if (ready.row.error) visit(parts_->scan.format.finish(ready.row, {}));
  });
  return tokens;
}

void Job::run(Engine& engine, const RequestPreparer& preparer, Precision precision,
              const std::function<bool()>& should_stop) {
  Parts& job = *parts_;
  require_precision(precision);
  job.record.precision = precision;
  job.begin();

  UnfinishedRows rows(job.input, job.state, job.kept);
  Runner runner(engine, preparer, job.scan.format);
  std::optional<Clock::time_point> deadline;  // set once asked to stop
  const auto feeding = [&] { return !deadline && !rows.exhausted(); };
  while (feeding() || (!runner.idle() && !(deadline && Clock::now() >= *deadline))) {
    if (should_stop() && !deadline) {
      deadline = Clock::now() + job.spec.grace;
      runner.cancel_waiting();
    }
    if (feeding() && runner.has_room()) runner.submit(rows.next_window(runner.window_bytes()));
    job.save(runner.collect(feeding()));
    if (const auto failure = engine.failure()) fail("{}", *failure);
  }
  job.finish();
}

void Job::restore_output() {
  parts_->begin();
  parts_->finish();
}

void Job::visit_failed(const RowVisitor& visit) const {
  if (parts_->kept == Keep::nothing) return;
  for (auto saved = parts_->state.failed_rows(); const auto row = saved.next();) visit(*row);
}

fs::path Job::state_path(const fs::path& output) {
  // Through links, so that two names for one output find one lock.
  fs::path file = fs::weakly_canonical(fs::absolute(output));
  while (fs::is_symlink(file)) {  // to a file that has yet to be created
    file = fs::weakly_canonical(file.parent_path() / fs::read_symlink(file));
  }
  return file += ".job";
}

fs::path Job::errors_path(const fs::path& output) { return fs::path(output) += ".errors.jsonl"; }

}  // namespace spillway
