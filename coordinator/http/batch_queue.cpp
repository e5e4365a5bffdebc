#include "coordinator/http/batch_queue.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "coordinator/http/ids.h"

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
Json store_rows(FileStore& files, const std::string& batch_id, const Job& job, bool failed) {
  const char* kind = failed ? "error" : "output";
  FileStore::Draft draft(files, fmt::format("file-{}-{}", batch_id.substr(id_prefix.size()), kind));
  std::string lines;
  job.visit_finished([&](const FinishedRow& row) {
    if (row.failed() == failed) (lines += row.text) += '\n';
    if (std::ssize(lines) > mib) draft.append(std::exchange(lines, {}));
  });
  draft.append(lines);
  if (draft.size() == 0) return nullptr;
  return draft.keep(fmt::format("{}_{}.jsonl", batch_id, kind), "batch_output").at("id");
}

}  // namespace

BatchQueue::BatchQueue(const std::filesystem::path& folder, FileStore& files)
    : files_(files),
      catalog_(folder / "batches", "batch"),
      settings_path_(folder / "settings.json") {}

void BatchQueue::require_same_settings(const Model& model, Precision precision,
                                       const std::string& defaults_json) {
  const Json settings = {{"model", model.name},
                         {"checkpoint", model.checkpoint_fingerprint},
                         {"--dtype", name_of(precision.type)},
                         {"--quantize", name_of(precision.quantization)},
                         {"request defaults", defaults_json}};
  if (unfinished().empty()) return write_record(settings_path_, settings);
  const Json before = read_record(settings_path_);
  for (const char* name : {"checkpoint", "--dtype", "--quantize", "request defaults"}) {
    if (before.at(name) == settings.at(name)) continue;
    refuse(
        "{} holds unfinished batches for {} with {} {}, which is now {}; start the server as "
        "before, or choose another --state-dir",
        settings_path_.parent_path().string(), before.at("model").get<std::string>(), name,
        before.at(name).get<std::string>(), settings.at(name).get<std::string>());
  }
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
      created_.wait_for(lock, stop, retry_delay, [] { return false; });
    }
  }
}

// Null if the input is refused, which fails the batch.
std::unique_ptr<Job> BatchQueue::open_job(const std::string& id, const Served& served) {
  const std::string file_id = catalog_.get(id).at("input_file_id");
  const std::string input = files_.path_of(file_id).string();
  std::filesystem::create_directories(workplace(id));
  try {
    return std::make_unique<Job>(JobSpec{.input = input,
                                         .output = workplace(id) / "output.jsonl",
                                         .defaults = served.defaults,
                                         .defaults_json = served.defaults_json,
                                         .openai_only = true},
                                 served.model);
  } catch (const Refusal& refusal) {
    if (catalog_.get(id).at("status") == "in_progress") throw;  // the input was good before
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
  publish(id, *job);
  job.reset();
  std::filesystem::remove_all(workplace(id));
}

void BatchQueue::publish(const std::string& id, const Job& job) {
  const Json output = store_rows(files_, id, job, false);
  const Json errors = store_rows(files_, id, job, true);
  catalog_.update(id, [&](Json& batch) {
    set_status(batch, batch["status"] == "cancelling" ? "cancelled" : "completed");
    batch["request_counts"] = counts_json(job.progress());
    batch["output_file_id"] = output;
    batch["error_file_id"] = errors;
  });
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
