#pragma once

#include <chrono>
#include <filesystem>

#include "transport/transport.h"
#include "worker/activation_exchange.h"
#include "worker/executor.h"
#include "worker/stage_queue.h"

namespace spillway {

// The pairs of ranks whose activations go straight from one GPU to another.
std::set<Route> routes_between_gpus(const Plan& plan);

// Takes steps and activations from the transport, runs this rank's stages, and passes them on.
class StageLoop {
 public:
  StageLoop(const Model& model, const Plan& plan, int pipeline, Transport& transport,
            Device& device, ThreadPool& pool, const std::filesystem::path& offload_folder,
            DeviceLinks links = {});

  // Runs until the coordinator sends Stop and every queued step is done.
  void run();

 private:
  using Clock = std::chrono::steady_clock;

  void take_message();
  void wait_for_links(bool (ActivationExchange::*busy)());
  void read_ahead(const std::vector<StageQueue::StageRun>& forecast);
  void run_stage(StageQueue::StageRun stage_run);

  int pipeline_index_;
  const Pipeline& pipeline_;
  Transport& transport_;
  Executor executor_;
  StageQueue stage_queue_;
  ActivationExchange exchange_;
  bool stopping_ = false;
  Clock::time_point idle_since_ = Clock::now();
};

}  // namespace spillway
