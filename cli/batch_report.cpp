#include "cli/batch_report.h"

#include <fcntl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <span>

#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "cli/output.h"
#include "jobs/output.h"
#include "planner/report/phrases.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

constexpr int failures_shown = 10;

// Replaces the list whole, so that no crash leaves a part of it.
void list_failures(const Job& job, const fs::path& path) {
  const File list(temporary_name(path), O_WRONLY | O_CREAT | O_EXCL, 0600);
  try {
    Bytes size = 0;
    job.visit_failed([&](const FinishedRow& row) {
      const std::string entry = json_text({{"line", row.line}, {"message", row.error}}) + '\n';
      list.write(size, std::as_bytes(std::span(entry)));
      size += std::ssize(entry);
    });
    rename_durably(list.path(), path);
  } catch (...) {
    ::unlink(list.path().c_str());
    throw;
  }
}

// A text output has only a blank line for a failed row, so the reasons get a file of their own.
void report_failures(const Job& job, const fs::path& output) {
  const fs::path list_path = Job::errors_path(output);
  const bool listed = job.writes_text() && !is_stream(output);
  if (job.progress().failed == 0) {
    if (listed && fs::remove(list_path)) sync_folder(list_path.parent_path());
    return;
  }
  std::int64_t seen = 0;
  job.visit_failed([&](const FinishedRow& row) {
    if (seen++ < failures_shown || (job.writes_text() && !listed)) {
      warn("line {}: {}", row.line, row.error);
    }
  });
  if (listed) list_failures(job, list_path);
  if (is_stream(output)) return;
  note("every failure is in {}; --retry-failed runs those rows again",
       (listed ? list_path : output).string());
}

}  // namespace

void introduce(const Job& job, const BatchOptions& options) {
  const JobProgress progress = job.progress();
  if (progress.finished > 0 && !progress.complete()) {
    note("resuming: {} of {} rows are finished", progress.finished, progress.rows);
  }
  const InputSample sample = job.sample();
  if (!sample.unread_fields.empty()) {
    note("not request fields, so only copied: {}", json_text(sample.unread_fields));
  }
  if (job.sends_lines_as_chats() && !options.defaults.chat) {
    note("each line is a user's message; --raw would send it as it is");
  }
  if (options.defaults.chat == true && sample.has_raw_prompts) {
    warn("--chat and --system leave a row's \"prompt\" raw; a chat needs \"messages\"");
  }
}

ExitStatus dry_run(Job& job, const RequestPreparer& preparer, const Placement& placement) {
  std::int64_t bad = 0;
  const std::int64_t tokens = job.check(preparer, [&](const FinishedRow& row) {
    ++bad;
    print_result(fmt::format("line {}: {}\n", row.line, row.error));
  });
  const JobProgress progress = job.progress();
  const std::int64_t good = progress.rows - progress.finished - bad;
  print_result(
      fmt::format("{} rows: {} finished, {} would fail, {} to run with {} prompt "
                  "tokens\n{}\nestimated time: {} (predicted by the plan)\n",
                  progress.rows, progress.finished, bad, good, tokens, placement.summary,
                  format_seconds(good / placement.predicted_requests_per_second)));
  return bad > 0 ? ExitStatus::rows_failed : ExitStatus::done;
}

std::string how_to_resume(const BatchOptions& options) {
  if (is_stream(options.output)) return "output to a pipe cannot be resumed";
  return fmt::format("run the same command again{} to resume",
                     options.overwrite ? ", without --overwrite," : "");
}

ExitStatus conclude(const Job& job, const BatchOptions& options) {
  const JobProgress progress = job.progress();
  report_failures(job, options.output);
  note("{} of {} rows finished: {} failed, {} cut at their length limit{}", progress.finished,
       progress.rows, progress.failed, progress.cut,
       progress.truncated > 0 ? fmt::format(", {} prompts truncated", progress.truncated) : "");
  if (progress.unknown_tokens > 0) {
    warn("{} rows lack characters or words that the model cannot write: {} unknown tokens in all",
         progress.with_unknown_tokens, progress.unknown_tokens);
  }
  if (progress.complete()) return progress.failed > 0 ? ExitStatus::rows_failed : ExitStatus::done;
  note("drained; {}", how_to_resume(options));
  return ExitStatus::drained;
}

}  // namespace spillway
