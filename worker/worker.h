#pragma once

#include <filesystem>
#include <memory>

#include "model/model.h"
#include "program/plan.h"
#include "transport/transport.h"

namespace spillway {

// One rank's share of a plan. The model, plan and transport must outlive it.
class Worker {
 public:
  // Loads the resident weights. Paged weights that cannot be read in place are copied to
  // `offload_folder` first. All ranks construct theirs at the same time, to link their GPUs.
  Worker(const Model& model, const Plan& plan, Transport& transport,
         const std::filesystem::path& offload_folder);
  ~Worker();

  // Runs steps until the coordinator sends Stop.
  void run();

 private:
  struct Loop;
  Transport& transport_;
  std::unique_ptr<Loop> loop_;
};

}  // namespace spillway
