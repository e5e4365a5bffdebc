#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "coordinator/engine.h"
#include "model/hub.h"
#include "runtime/exit_status.h"
#include "runtime/placement.h"

namespace spillway {

// A model on the ranks of a transport: what a front end opens. Every rank makes the same calls.
class Runtime {
 public:
  // Finds or downloads the model, checks its files on every rank, and refuses if the ranks' differ.
  // Rank 0 resolves a Hub name to a commit for all; only it calls `recorded`.
  Runtime(Transport& transport, const std::string& name, const RecordedCommit& recorded = {});

  Model& model() { return model_; }
  const Model& model() const { return model_; }
  // Null on other ranks than 0, or if the checkpoint has none.
  const Tokenizer* tokenizer() const { return tokenizer_.get(); }

  // Probes the ranks and plans for rank 0's `workload`.
  const Placement& place(const PlacementOptions& options, const Workload& workload);

  // After `place`: loads the weights and runs this rank's worker. On rank 0 it calls `front_end`
  // with a running engine; when that returns, the workers stop and every rank returns its status.
  ExitStatus run(const std::function<ExitStatus(Engine&)>& front_end,
                 const std::function<void(Rank, const StageTiming&)>& on_timing = {});

 private:
  Transport& transport_;
  Model model_;
  std::unique_ptr<Tokenizer> tokenizer_;
  Placement placement_;
};

// Broadcasts rank 0's status.
std::optional<ExitStatus> share_status(Transport& transport, std::optional<ExitStatus> status);

}  // namespace spillway
