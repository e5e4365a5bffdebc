#include "coordinator/http/batch_queue.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "coordinator/http/ids.h"
#include "coordinator/jobs/changes.h"

namespace spillway {
namespace {

constexpr std::string_view id_prefix = "batch_";
constexpr std::size_t max_unfinished = 100;
constexpr std::size_t max_remembered = 1000;
constexpr std::chrono::seconds retry_delay{10};

bool is_finished(const Json& batch) {
  const Json& status = batch.at("status");
  return status == "completed" || status == "cancelled" || status == "failed";
}

void set_status(Json& batch, const std::string& status) {
  batch["status"] = status;
  batch[status + "_at"] = unix_seconds();
}

Json counts_json(const JobProgress& progress) {
  return {{"total", progress.rows},
          {"completed", progress.finished - progress.failed},
          {"failed", progress.failed}};
}

// Returns the id of a file of the rows that failed, or of the others; null if there are none. The
// id follows from the batch's, so that doing this again after a crash adds no second file.
Json store_rows(FileStore& files, const std::string& batch_id, const JobState& state, bool failed) {
  const char* kind = failed ? "error" : "output";
  FileStore::Draft draft(files, fmt::format("file-{}-{}", batch_id.substr(id_prefix.size()), kind));
  std::string lines;
  for (auto saved = state.rows_from(0); const auto row = saved.next();) {
    if (row->failed() == failed) (lines += row->text) += '\n';
    if (std::ssize(lines) > mib) draft.append(std::exchange(lines, {}));
  }
  draft.append(lines);
  if (draft.size() == 0) return nullptr;
  return draft.keep(fmt::format("{}_{}.jsonl", batch_id, kind), "batch_output").at("id");
}

}  // namespace

BatchQueue::BatchQueue(const std::filesystem::path& folder, FileStore& files)
    : files_(files),
      catalog_(folder / "batches", "batch"),
      settings_path_(folder / "settings.json") {}

void BatchQueue::require_resumable(const Model& model, const Plan& plan, const Request& defaults,
                                   const std::string& defaults_json) {
  JobSettings settings =
      settings_of({.defaults = defaults, .defaults_json = defaults_json}, {}, model);
  settings["--dtype"] = name_of(plan.precision().type);
  settings["--quantize"] = name_of(plan.precision().quantization);
  if (!unfinished().empty()) {
    const Json before = read_record(settings_path_);
    const auto obstacles = changed_settings(before.at("settings").get<JobSettings>(), settings);
    if (!obstacles.empty()) {
      refuse(
          "{} holds unfinished batches for {}, but {}; start the server as before, or choose "
          "another --state-dir",
          settings_path_.parent_path().string(), before.at("model").get<std::string>(),
          fmt::join(obstacles, "; "));
    }
  }
  write_record(settings_path_, {{"model", model.name}, {"settings", settings}});
}

void BatchQueue::start(const Served& served) {
  thread_ = std::jthread([this, &served](const std::stop_token& stop) { work(served, stop); });
}

void BatchQueue::stop() { thread_ = {}; }

Json BatchQueue::create(const Json& request) {
  const std::scoped_lock lock(mutex_);
  if (unfinished().size() >= max_unfinished) {
    throw HttpError(429,
                    fmt::format("{} batches are unfinished, the most allowed", max_unfinished));
  }
  files_.require_room(0);
  forget_oldest();
  Json batch = {{"id", std::string(id_prefix) + new_id()},
                {"object", "batch"},
                {"status", "validating"},
                {"created_at", unix_seconds()},
                {"request_counts", counts_json({})},
                {"output_file_id", nullptr},
                {"error_file_id", nullptr},
                {"errors", nullptr}};
  batch.update(request);
  catalog_.put(batch);
  created_.notify_one();
  return batch;
}

Json BatchQueue::cancel(std::string_view id) {
  const std::scoped_lock lock(mutex_);
  return with_progress(catalog_.update(id, [&](Json& batch) {
    if (batch["status"] == "cancelled") return;
    if (is_finished(batch)) refuse("the batch has already {}", batch["status"].get<std::string>());
    const bool is_running = id == running_.id;
    const bool has_started = is_running || batch["status"] != "validating";
    set_status(batch, has_started ? "cancelling" : "cancelled");
    running_.cancelled = running_.cancelled || is_running;
    created_.notify_one();  // in case it is paused
  }));
}

Json BatchQueue::get(std::string_view id) const {
  const std::scoped_lock lock(mutex_);
  return with_progress(catalog_.get(id));
}

Json BatchQueue::all() const {
  const std::scoped_lock lock(mutex_);
  Json batches = catalog_.all();
  for (Json& batch : batches) batch = with_progress(std::move(batch));
  return batches;
}

bool BatchQueue::reads(std::string_view file_id) const {
  const Json batches = unfinished();
  return std::any_of(batches.begin(), batches.end(), [&](const Json& batch) {
    return batch.at("input_file_id").get<std::string>() == file_id;
  });
}

void BatchQueue::work(const Served& served, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const auto has_work = [&] { return !unfinished().empty(); };
  while (created_.wait(lock, stop, has_work) && !stop.stop_requested()) {
    const Json batch = unfinished().front();
    const std::string id = batch.at("id");
    running_ = {.id = id, .cancelled = batch.at("status") == "cancelling"};
    lock.unlock();
    try {
      run(id, served, stop);
      lock.lock();
    } catch (const std::exception& error) {
      if (served.engine.failure()) return;
      // A full disk, most likely. The finished rows are safe, so the batch waits instead of
      // failing.
      warn("{} is paused for {} s: {}", id, retry_delay.count(), error.what());
      lock.lock();
      const bool was_cancelled = batch.at("status") == "cancelling";
      created_.wait_for(lock, stop, retry_delay,
                        [&] { return running_.cancelled != was_cancelled; });
    }
  }
}

JobSpec BatchQueue::spec_of(const std::string& id, const Request& defaults,
                            const std::string& defaults_json) const {
  const Json batch = catalog_.get(id);
  return {.input = files_.path_of(batch.at("input_file_id").get<std::string>()),
          .output = output_of(id),
          .defaults = defaults,
          .defaults_json = defaults_json,
          .openai_only = true,
          .only_url = batch.at("endpoint").get<std::string>()};
}

// Null if the input is refused, which fails the batch.
std::unique_ptr<Job> BatchQueue::open_job(const std::string& id, const Served& served) {
  const std::string file_id = catalog_.get(id).at("input_file_id");
  const std::string input = files_.path_of(file_id).string();
  try {
    return std::make_unique<Job>(spec_of(id, served.defaults, served.defaults_json), served.model);
  } catch (const Refusal& refusal) {
    if (catalog_.get(id).contains("in_progress_at")) throw;  // it may have finished rows
    std::string reason = refusal.what();
    if (const auto at = reason.find(input); at != std::string::npos) {
      reason.replace(at, input.size(), file_id);
    }
    catalog_.update(id, [&](Json& batch) {
      set_status(batch, "failed");
      const Json error = {{"code", "invalid_input_file"}, {"message", reason}};
      batch["errors"] = {{"object", "list"}, {"data", Json::array({error})}};
    });
    std::filesystem::remove_all(workplace(id));
    return nullptr;
  }
}

void BatchQueue::run(const std::string& id, const Served& served, const std::stop_token& stop) {
  std::filesystem::create_directories(workplace(id));
  if (catalog_.get(id).at("status") == "cancelling") return publish(id);
  std::unique_ptr<Job> job = open_job(id, served);
  if (!job) return;
  catalog_.update(id, [&](Json& batch) {
    if (batch["status"] == "validating") set_status(batch, "in_progress");
    batch["request_counts"] = counts_json(job->progress());
  });
  bool cancelled = false;
  job->run(served.engine, served.preparer, served.plan.precision(), [&] {
    const std::scoped_lock lock(mutex_);
    running_.progress = job->progress();
    cancelled = running_.cancelled;
    return cancelled || stop.stop_requested();
  });
  if (!cancelled && !job->progress().complete()) return;
  job.reset();
  publish(id);
}

// Reads the state itself, so that a batch that can no longer run still yields its finished rows.
void BatchQueue::publish(const std::string& id) {
  Json results = Json::object();
  if (const JobState state(Job::state_path(output_of(id))); const auto record = state.record()) {
    JobProgress progress = state.count(JobState::Keep::all_rows);
    progress.rows = record->rows;
    results["request_counts"] = counts_json(progress);
    results["output_file_id"] = store_rows(files_, id, state, false);
    results["error_file_id"] = store_rows(files_, id, state, true);
  }
  catalog_.update(id, [&](Json& batch) {
    set_status(batch, batch["status"] == "cancelling" ? "cancelled" : "completed");
    batch.update(results);
  });
  std::filesystem::remove_all(workplace(id));
}

Json BatchQueue::unfinished() const {
  Json batches = catalog_.all();
  batches.erase(std::remove_if(batches.begin(), batches.end(), is_finished), batches.end());
  return batches;
}

Json BatchQueue::with_progress(Json batch) const {
  if (running_.progress && batch["id"] == running_.id && !is_finished(batch)) {
    batch["request_counts"] = counts_json(*running_.progress);
  }
  return batch;
}

void BatchQueue::forget_oldest() {
  if (catalog_.size() < max_remembered) return;
  const Json batches = catalog_.all();
  const auto oldest = std::find_if(batches.begin(), batches.end(), is_finished);
  catalog_.remove(oldest->at("id").get<std::string>());
}

}  // namespace spillway
