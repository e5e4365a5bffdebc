#pragma once

#include <memory>
#include <thread>

#include "planner/draft.h"
#include "transport/transport.h"
#include "worker/worker.h"

namespace spillway {

// Runs a draft model on a thread of its own for as long as it lives.
class DraftWorker {
 public:
  // `draft` must outlive this.
  explicit DraftWorker(const DraftModel& draft);
  ~DraftWorker();

  Transport& transport() { return *transport_; }

 private:
  std::unique_ptr<Transport> transport_;
  Worker worker_;
  std::jthread thread_;
};

}  // namespace spillway
