#pragma once

#include <chrono>
#include <string>

#include "coordinator/engine.h"
#include "jobs/job.h"
#include "transport/transport.h"

namespace spillway {

// Shows a job's progress on stderr: a bar on a terminal, or an occasional line in a log.
class BatchProgress {
 public:
  BatchProgress(const Job& job, const Engine& engine, double predicted_rows_per_second);
  ~BatchProgress() { clear(); }

  void update();
  // Erases the bar, before a message is printed.
  void clear();
  // The speed of this run, and where each rank's time went.
  void summarize(const Transport& transport);

 private:
  using Clock = std::chrono::steady_clock;

  double elapsed() const;
  std::string status(const JobProgress& progress) const;

  const Job& job_;
  const Engine& engine_;
  const double predicted_rows_per_second_;
  const bool terminal_;
  const std::int64_t finished_before_;
  const Clock::time_point start_ = Clock::now();
  double shown_at_ = 0;
  bool bar_showing_ = false;
};

}  // namespace spillway
