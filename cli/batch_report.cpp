#include "cli/batch_report.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "cli/output.h"
#include "coordinator/jobs/output.h"
#include "planner/report/phrases.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

constexpr int failures_shown = 10;

// A text output has only a blank line for a failed row, so the reasons get a file of their own.
void report_failures(const Job& job, const fs::path& output) {
  const fs::path list_path = Job::errors_path(output);
  const bool listed = job.writes_text() && !is_stream(output);
  if (job.progress().failed == 0) {
    if (listed) fs::remove(list_path);
    return;
  }
  std::ofstream list;
  if (listed) list.open(list_path);
  std::int64_t seen = 0;
  job.visit_failed([&](const FinishedRow& row) {
    if (seen++ < failures_shown || (job.writes_text() && !listed)) {
      warn("line {}: {}", row.line, row.error);
    }
    if (!listed) return;
    const Json entry{{"line", row.line}, {"message", row.error}};
    list << json_text(entry) << '\n';
  });
  if (listed && !list.flush()) fail("cannot write {}", list_path.string());
  if (is_stream(output)) return;
  note("every failure is in {}; --retry-failed runs those rows again",
       (listed ? list_path : output).string());
}

}  // namespace

void introduce(const Job& job) {
  const JobProgress progress = job.progress();
  if (progress.finished > 0 && !progress.complete()) {
    note("resuming: {} of {} rows are finished", progress.finished, progress.rows);
  }
  if (const auto& fields = job.sample().unread_fields; !fields.empty()) {
    note("not request fields, so only copied: {}", json_text(fields));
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
                  "tokens\n{}\nestimated time: {}\n",
                  progress.rows, progress.finished, bad, good, tokens, placement.summary,
                  format_seconds(good / placement.predicted_requests_per_second)));
  return bad > 0 ? ExitStatus::rows_failed : ExitStatus::done;
}

ExitStatus conclude(const Job& job, const fs::path& output) {
  const JobProgress progress = job.progress();
  report_failures(job, output);
  note("{} of {} rows finished: {} failed, {} cut at their length limit{}", progress.finished,
       progress.rows, progress.failed, progress.cut,
       progress.truncated > 0 ? fmt::format(", {} prompts truncated", progress.truncated) : "");
  if (progress.complete()) return progress.failed > 0 ? ExitStatus::rows_failed : ExitStatus::done;
  note("drained{}", is_stream(output) ? "" : "; run the same command again to resume");
  return ExitStatus::drained;
}

}  // namespace spillway
