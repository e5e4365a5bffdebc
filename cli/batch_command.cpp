#include <algorithm>
#include <limits>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/log.h"
#include "cli/batch_progress.h"
#include "cli/batch_report.h"
#include "cli/commands.h"
#include "cli/trace.h"
#include "coordinator/requests/chat_prompt.h"
#include "coordinator/requests/workload.h"
#include "jobs/changes.h"
#include "jobs/job.h"
#include "jobs/runner.h"
#include "planner/budget.h"
#include "planner/request_capacity.h"
#include "runtime/drain.h"
#include "runtime/runtime.h"
#include "transport/collective.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

// Well inside the minute's warning that Slurm's --signal gives by default.
constexpr std::chrono::seconds drain_grace{20};

JobSpec spec_of(const BatchOptions& options, const Runtime& runtime) {
  const auto budget = parse_budget(options.placement.max_memory).cpu;
  return {.input = options.input,
          .output = options.output,
          .defaults = options.defaults,
          .defaults_json = options.defaults_json,
          .output_key = options.output_key,
          .instruct = is_instruct(runtime.model(), runtime.tokenizer()),
          .overwrite = options.overwrite,
          .retry_failed = options.retry_failed,
          .grace = drain_grace,
          .memory = {max_request_memory(budget.value_or(std::numeric_limits<Bytes>::max()))}};
}

void refuse_trace_over_job_files(const BatchOptions& options) {
  if (options.trace.empty()) return;
  const auto resolved = [](const fs::path& path) {
    std::error_code pipe;
    return fs::weakly_canonical(fs::absolute(path), pipe);
  };
  for (const auto& path : {options.input, options.output, fs::path(options.output) += ".job",
                           Job::errors_path(options.output)}) {
    if (resolved(path) != resolved(options.trace)) continue;
    refuse("--trace would overwrite {}", path.string());
  }
}

// A resumed job may replace a trace, so that the same command still works.
void refuse_trace_over_other_files(const Job& job, const BatchOptions& options) {
  const fs::path& path = options.trace;
  if (options.overwrite || !fs::is_regular_file(path) || fs::is_empty(path)) return;
  if (job.precision() && is_trace(path)) return;
  refuse("--trace would overwrite {}; choose another name, or remove it", path.string());
}

// A misspelt language would otherwise fail a million rows one by one.
void refuse_unknown_languages(const Request& defaults, const Tokenizer* tokenizer) {
  if (tokenizer == nullptr || tokenizer->languages().empty()) return;
  for (const auto& code : {defaults.source_lang, defaults.target_lang}) {
    if (code) tokenizer->language_token(*code);
  }
}

// `auto` might choose another type on other ranks, and so give other answers.
void keep_precision(const Job& job, PlacementOptions& placing) {
  const auto before = job.precision();
  if (!before || !placing.plan.empty()) return;  // a saved plan is compared once it is read
  if (placing.dtype == "auto") placing.dtype = name_of(before->type);
  job.require_precision({parse_dtype(placing.dtype), parse_quantization(placing.quantize)});
}

// The plan is made fast for the typical rows, and large enough for the largest.
Workload workload_of(const Job& job, const Runtime& runtime, bool retrying) {
  const JobProgress progress = job.progress();
  const InputSample sample = job.sample();
  const auto at_once = std::clamp<std::int64_t>(progress.rows - progress.finished, 1, window_rows);
  const Tokenizer* tokenizer = runtime.tokenizer();
  Workload workload = estimate_workload(runtime.model(), tokenizer, sample.typical, at_once);
  include_largest(workload, estimate_workload(runtime.model(), tokenizer, sample.largest,
                                              sample.largest_count));
  workload.needed_request_memory =
      std::max(workload.needed_request_memory, RequestMemory::total_for_text(sample.longest_line));
  workload.capacity_before_speed = retrying;  // the rows may have failed for lack of memory
  return workload;
}

void print_if_interrupted(const Transport& transport, const std::string& advice) {
  if (transport.rank() == 0)
    print_on_interrupt(fmt::format("\nspillway: interrupted; {}\n", advice));
}

void run_with_progress(Job& job, Engine& engine, const RequestPreparer& preparer,
                       const Placement& placement, const Transport& transport,
                       const std::string& advice) {
  print_if_interrupted(transport, advice);
  BatchProgress progress(job, engine, placement.predicted_requests_per_second);
  bool draining = false;
  try {
    job.run(engine, preparer, placement.plan.precision(), [&] {
      if (drain_requested() && !std::exchange(draining, true)) {
        progress.clear();
        note("draining: rows that have started get {} s to finish", drain_grace.count());
      }
      progress.update();
      return draining;
    });
  } catch (const std::exception& error) {
    progress.clear();
    note("{} of {} rows are finished{}", job.progress().finished, job.progress().rows,
         was_interrupted() ? "" : "; " + advice);
    fail("{}", error.what());  // work has begun, so it is too late for a refusal
  }
  progress.summarize(transport);
}

// Runs `work` on rank 0. If it returns a status, every rank gets it, to exit with.
std::optional<ExitStatus> decide(Transport& transport,
                                 const std::function<std::optional<ExitStatus>()>& work) {
  std::optional<ExitStatus> status;
  on_rank_0(transport, [&] { status = work(); });
  return share_status(transport, status);
}

}  // namespace

ExitStatus execute(const BatchOptions& options, Transport& transport) {
  exit_on_drain(transport.rank() == 0);
  print_if_interrupted(transport, "run the same command again to carry on");
  Runtime runtime(transport, options.model, [&] {
    return options.overwrite ? "" : recorded_commit(options.output, options.model);
  });
  PlacementOptions placing = options.placement;
  // On rank 0 only:
  std::optional<Job> job;
  Workload workload;
  std::optional<RequestPreparer> preparer;
  std::optional<Trace> trace;

  const auto open_job = [&]() -> std::optional<ExitStatus> {
    refuse_trace_over_job_files(options);
    refuse_unknown_languages(options.defaults, runtime.tokenizer());
    job.emplace(spec_of(options, runtime), runtime.model());
    refuse_trace_over_other_files(*job, options);
    keep_precision(*job, placing);
    introduce(*job, options);
    if (job->progress().complete() && !options.dry_run) {
      job->restore_output();
      return conclude(*job, options);
    }
    workload = workload_of(*job, runtime, options.retry_failed);
    return std::nullopt;
  };
  if (const auto status = decide(transport, open_job)) return *status;

  placing.dtype = broadcast(transport, placing.dtype);
  const Placement& placement = runtime.place(placing, workload);

  const auto check_plan = [&]() -> std::optional<ExitStatus> {
    job->require_precision(placement.plan.precision());
    preparer.emplace(runtime.model(), runtime.tokenizer(), request_limits(placement.plan));
    job->require_usable_defaults(*preparer);
    if (options.dry_run) return dry_run(*job, *preparer, placement);
    if (!options.trace.empty()) trace.emplace(options.trace, transport);
    return std::nullopt;
  };
  if (const auto status = decide(transport, check_plan)) return *status;

  return runtime.run(
      [&](Engine& engine) {
        run_with_progress(*job, engine, *preparer, placement, transport, how_to_resume(options));
        return conclude(*job, options);
      },
      [&](Rank rank, const StageTiming& timing) {
        if (trace) trace->add(rank, timing);
      });
}

}  // namespace spillway
