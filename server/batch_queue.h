#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "jobs/job.h"
#include "server/catalog.h"
#include "server/file_store.h"
#include "server/service.h"

namespace spillway {

// The batches of /v1/batches, as OpenAI batch objects. Each is a durable Job, and they run one
// after another on a thread of their own, oldest first. Thread-safe.
class BatchQueue {
 public:
  BatchQueue(const std::filesystem::path& folder, FileStore& files);

  // The Hub commit of `model` on which the unfinished batches were begun; or empty.
  std::string recorded_commit(const std::string& model) const;
  // Refuses to go on with unfinished batches if their answers would change: under another model,
  // precision, context or defaults.
  void require_resumable(const Model& model, const Plan& plan, const Request& defaults,
                         const std::string& defaults_json);
  void start(const Served& served);
  // Leaves unfinished batches to resume at the next start.
  void stop();

  // `request` has the fields of the batch object that the client chose.
  Json create(const Json& request);
  Json cancel(std::string_view id);
  Json get(std::string_view id) const;
  Json list(const Selection& selection) const;

  // Refuses a file that an unfinished batch reads.
  void remove_file(std::string_view file_id);
  // Leaves such a file until the batch has ended.
  void remove_expired_files();

 private:
  struct Running {
    std::string id;
    std::optional<JobProgress> progress;
    bool cancelled = false;
  };

  // The retry state of a batch whose last attempt failed.
  struct Setback {
    int failures = 0;  // consecutive, with no row finished between them
    std::int64_t finished = 0;
    std::chrono::steady_clock::time_point next_try;
  };

  void work(const Served& served, const std::stop_token& stop);
  std::filesystem::path workplace(const std::string& id) const { return catalog_.folder() / id; }
  std::filesystem::path output_of(const std::string& id) const {
    return workplace(id) / "output.jsonl";
  }
  JobSpec spec_of(const std::string& id, Request defaults, const std::string& defaults_json) const;
  std::unique_ptr<Job> open_job(const std::string& id, const Served& served);
  void run(const std::string& id, const Served& served, const std::stop_token& stop);
  void set_back(const std::string& id, const std::string& reason);
  void publish(const std::string& id, const Json& errors);
  Json errors_json(const std::string& id, const char* code, std::string reason) const;
  Json next_batch() const;
  bool reads(std::string_view file_id) const;
  Json unfinished() const;  // their ids
  Json with_progress(Json batch) const;
  void forget_oldest();

  FileStore& files_;
  Catalog catalog_;
  std::filesystem::path settings_path_;
  mutable std::mutex mutex_;  // taken before the catalog's
  std::condition_variable_any created_;
  Running running_;
  std::map<std::string, Setback, std::less<>> setbacks_;
  std::jthread thread_;
};

}  // namespace spillway
