#pragma once

#include <chrono>
#include <string>

#include "coordinator/engine.h"
#include "jobs/job.h"
#include "transport/transport.h"

namespace spillway {

// One run of a job, on stderr: a bar on a terminal, a line now and then in a log.
class BatchProgress {
 public:
  BatchProgress(const Job& job, const Engine& engine, double predicted_rows_per_second);
  ~BatchProgress() { clear(); }

  // Draws, if it is time to.
  void update();
  // Makes way for a message.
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
