#include "worker/worker.h"

#include <algorithm>

#include "worker/stage_loop.h"

namespace spillway {

class Worker::Loop {
 public:
  Loop(const Model& model, const Plan& plan, int pipeline, Transport& transport,
       const std::filesystem::path& offload_folder)
      : pool_(plan.ranks[transport.rank()].threads),
        device_(open_device(plan.ranks[transport.rank()].gpu, pool_)),
        stages_(model, plan, pipeline, transport, *device_, pool_, offload_folder) {}

  void run() { stages_.run(); }

 private:
  ThreadPool pool_;
  std::unique_ptr<Device> device_;
  StageLoop stages_;
};

Worker::Worker(const Model& model, const Plan& plan, Transport& transport,
               const std::filesystem::path& offload_folder)
    : transport_(transport) {
  for (int pipeline = 0; pipeline < std::ssize(plan.pipelines); ++pipeline) {
    if (std::ranges::count(plan.pipelines[pipeline].stages, transport.rank(), &Stage::rank) > 0) {
      loop_ = std::make_unique<Loop>(model, plan, pipeline, transport, offload_folder);
    }
  }
}

Worker::~Worker() = default;

void Worker::run() {
  if (loop_) return loop_->run();
  transport_.receive(Channel::worker);  // a rank without stages is sent only Stop
}

}  // namespace spillway
