#include "server/batch_queue.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <nlohmann/json.hpp>
#include <random>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "jobs/changes.h"
#include "server/ids.h"
#include "transport/failure.h"

namespace spillway {
namespace {

constexpr std::string_view id_prefix = "batch_";
constexpr std::size_t max_unfinished = 100;
constexpr std::size_t max_remembered = 1000;
constexpr int max_tries = 3;
constexpr std::chrono::seconds retry_delay{2};  // times the failures so far

bool is_finished(const Json& batch) {
  const Json& status = batch.at("status");
  return status == "completed" || status == "cancelled" || status == "failed";
}

// Exact in the JSON numbers of any client.
std::uint64_t draw_seed() {
  std::random_device entropy;
  return std::uniform_int_distribution<std::uint64_t>(1, std::uint64_t{1} << 53)(entropy);
}

void set_status(Json& batch, const std::string& status) {
  batch["status"] = status;
  batch[status + "_at"] = unix_seconds();
}

void set_failed(Json& batch, const Json& errors) {
  set_status(batch, "failed");
  batch["errors"] = errors;
}

Json counts_json(const JobProgress& progress) {
  return {{"total", progress.rows},
          {"completed", progress.finished - progress.failed},
          {"failed", progress.failed}};
}

// Returns the id of a file of the rows that failed, or of the others; null if there are none. The
// id follows from the batch's, so that doing this again after a crash adds no second file.
Json store_rows(FileStore& files, const Json& batch, const JobState& state, bool failed) {
  const std::string batch_id = batch.at("id");
  const char* kind = failed ? "error" : "output";
  FileStore::PendingFile pending(
      files, fmt::format("file-{}-{}", batch_id.substr(id_prefix.size()), kind));
  std::string lines;
  for (auto saved = state.rows_from(0); const auto row = saved.next();) {
    if (row->failed() == failed) (lines += row->text) += '\n';
    if (std::ssize(lines) > mib) pending.append(std::exchange(lines, {}));
  }
  pending.append(lines);
  if (pending.size() == 0) return nullptr;
  const Json& lifetime = field(field(batch, "output_expires_after"), "seconds");
  const Json file =
      pending.keep(fmt::format("{}_{}.jsonl", batch_id, kind), "batch_output",
                   lifetime.is_null() ? std::nullopt : std::optional(lifetime.get<std::int64_t>()));
  return file.at("id");
}

}  // namespace

BatchQueue::BatchQueue(const std::filesystem::path& folder, FileStore& files)
    : files_(files),
      catalog_(folder / "batches", "batch"),
      settings_path_(folder / "settings.json") {
  remove_expired_files();
  catalog_.visit([&](const Json& batch) {  // a server may have died just as one ended
    const Json& status = batch.at("status");
    if (status != "completed" && status != "cancelled") return;
    std::filesystem::remove_all(workplace(batch.at("id")));
  });
}

std::string BatchQueue::recorded_commit(const std::string& model) const {
  if (unfinished().empty()) return {};
  const Json before = read_record(settings_path_);
  return spillway::recorded_commit(before.at("settings").get<JobSettings>(), model);
}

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
  const Json input = files_.catalog().get(request.at("input_file_id").get<std::string>());
  if (input.at("purpose") != "batch") {
    refuse("`input_file_id` must name a file whose purpose is `batch`");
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
                {"errors", nullptr},
                {"seed", draw_seed()}};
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
    setbacks_.erase(std::string(id));
    created_.notify_one();
  }));
}

Json BatchQueue::get(std::string_view id) const {
  const std::scoped_lock lock(mutex_);
  return with_progress(catalog_.get(id));
}

Json BatchQueue::list(const Selection& selection) const {
  const std::scoped_lock lock(mutex_);
  Json batches = catalog_.select(selection);
  for (Json& batch : batches) batch = with_progress(std::move(batch));
  return batches;
}

void BatchQueue::remove_file(std::string_view file_id) {
  const std::scoped_lock lock(mutex_);
  if (reads(file_id)) refuse("an unfinished batch reads this file; cancel it first");
  files_.remove(file_id);
}

void BatchQueue::remove_expired_files() {
  const std::scoped_lock lock(mutex_);
  for (const std::string& id : files_.expired()) {
    if (!reads(id)) files_.remove(id);
  }
}

bool BatchQueue::reads(std::string_view file_id) const {
  const auto is_reader = [&](const Json& batch) {
    return !is_finished(batch) && batch.at("input_file_id").get<std::string>() == file_id;
  };
  return !catalog_.select({is_reader, 1}).empty();
}

// Null if none is due.
Json BatchQueue::next_batch() const {
  const auto is_due = [&](const Json& batch) {
    if (is_finished(batch)) return false;
    const auto setback = setbacks_.find(batch.at("id").get<std::string>());
    return setback == setbacks_.end() ||
           setback->second.next_try <= std::chrono::steady_clock::now();
  };
  const Json due = catalog_.select({.wanted = is_due, .limit = 1, .oldest_first = true});
  return due.empty() ? Json() : due.front();
}

void BatchQueue::work(const Served& served, const std::stop_token& stop) {
  const auto has_work = [&] { return !next_batch().is_null(); };
  while (!stop.stop_requested()) {
    std::unique_lock lock(mutex_);
    if (!created_.wait_for(lock, stop, retry_delay / 2, has_work)) continue;
    const Json batch = next_batch();
    const std::string id = batch.at("id");
    running_ = {.id = id, .cancelled = batch.at("status") == "cancelling"};
    lock.unlock();
    try {
      run(id, served, stop);
    } catch (const std::exception& error) {
      if (served.engine.failure()) return;
      set_back(id, error.what());
    }
  }
}

// The cause may pass, as a full disk does, so the batch is tried again while later ones run.
void BatchQueue::set_back(const std::string& id, const std::string& reason) {
  std::unique_lock lock(mutex_);
  Setback& setback = setbacks_[id];
  if (running_.progress && running_.progress->finished > setback.finished) {
    setback = {.finished = running_.progress->finished};
  }
  const int failures = ++setback.failures;
  const auto delay = std::min(failures, max_tries) * retry_delay;
  setback.next_try = std::chrono::steady_clock::now() + delay;
  lock.unlock();
  if (failures < max_tries) return warn("{} is paused for {} s: {}", id, delay.count(), reason);

  warn("{} has failed {} times: {}", id, failures, reason);
  const Json errors = errors_json(id, "server_error", reason);
  const auto unsaved = failure_of([&] { publish(id, errors); });
  if (!unsaved) return;
  warn("any rows that {} finished stay in {}: {}", id, workplace(id).string(), unsaved->reason);
  // If even this cannot be written, the batch goes on waiting for the disk.
  failure_of([&] { catalog_.update(id, [&](Json& batch) { set_failed(batch, errors); }); });
}

// Clients know ids, and need not learn the server's paths.
Json BatchQueue::errors_json(const std::string& id, const char* code, std::string reason) const {
  const std::string file_id = catalog_.get(id).at("input_file_id");
  boost::replace_all(reason, files_.path_of(file_id).string(), file_id);
  boost::replace_all(reason, workplace(id).string(), id);
  const Json error = {{"code", code}, {"message", reason}};
  return {{"object", "list"}, {"data", Json::array({error})}};
}

JobSpec BatchQueue::spec_of(const std::string& id, Request defaults,
                            const std::string& defaults_json) const {
  const Json batch = catalog_.get(id);
  const auto seed = batch.value<std::uint64_t>("seed", 0);  // 0.1.0 stored none, and used 0
  if (!defaults.seed) defaults.seed = seed;
  return {.input = files_.path_of(batch.at("input_file_id").get<std::string>()),
          .output = output_of(id),
          .defaults = std::move(defaults),
          .defaults_json = defaults_json,
          .openai_only = true,
          .only_url = batch.at("endpoint").get<std::string>(),
          .id_salt = seed};
}

// Null if the input is refused, which fails the batch.
std::unique_ptr<Job> BatchQueue::open_job(const std::string& id, const Served& served) {
  try {
    JobSpec spec = spec_of(id, served.defaults, served.defaults_json);
    spec.memory = served.preparer.limits().memory;
    auto job = std::make_unique<Job>(std::move(spec), served.model);
    if (job->progress().rows == 0)
      refuse("the input file is empty; a batch needs at least one request");
    return job;
  } catch (const Refusal& refusal) {
    if (catalog_.get(id).contains("in_progress_at")) throw;  // it may have finished rows
    const Json errors = errors_json(id, "invalid_input_file", refusal.what());
    catalog_.update(id, [&](Json& batch) { set_failed(batch, errors); });
    std::filesystem::remove_all(workplace(id));
    return nullptr;
  }
}

void BatchQueue::run(const std::string& id, const Served& served, const std::stop_token& stop) {
  if (std::filesystem::create_directories(workplace(id))) sync_folder(catalog_.folder());
  if (catalog_.get(id).at("status") == "cancelling") return publish(id, nullptr);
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
  publish(id, nullptr);
}

// Reads the state itself, so that a batch that can no longer run still yields its finished rows.
// The files and then the record are durable before the state goes.
void BatchQueue::publish(const std::string& id, const Json& errors) {
  Json results = Json::object();
  if (const JobState state(Job::state_path(output_of(id))); const auto record = state.record()) {
    JobProgress progress = state.count(JobState::Keep::all_rows);
    progress.rows = record->rows;
    results["request_counts"] = counts_json(progress);
    results["output_file_id"] = store_rows(files_, catalog_.get(id), state, false);
    results["error_file_id"] = store_rows(files_, catalog_.get(id), state, true);
  }
  catalog_.update(id, [&](Json& batch) {
    batch.update(results);
    if (!errors.is_null()) return set_failed(batch, errors);
    set_status(batch, batch["status"] == "cancelling" ? "cancelled" : "completed");
  });
  std::filesystem::remove_all(workplace(id));
}

Json BatchQueue::unfinished() const {
  Json ids = Json::array();
  catalog_.visit([&](const Json& batch) {
    if (!is_finished(batch)) ids.push_back(batch.at("id"));
  });
  return ids;
}

Json BatchQueue::with_progress(Json batch) const {
  if (running_.progress && batch["id"] == running_.id && !is_finished(batch)) {
    batch["request_counts"] = counts_json(*running_.progress);
  }
  return batch;
}

void BatchQueue::forget_oldest() {
  if (catalog_.size() < max_remembered) return;
  const std::string id = catalog_.select({is_finished, 1, true}).front().at("id");
  catalog_.remove(id);
  setbacks_.erase(id);
  std::filesystem::remove_all(workplace(id));
}

}  // namespace spillway
