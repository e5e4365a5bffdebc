#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "cli/commands.h"
#include "cli/placement.h"
#include "coordinator/engine.h"
#include "model/hub.h"

// The stages that `run`, `batch` and `serve` share. Every rank calls them, in this order.
namespace spillway {

struct OpenModel {
  Model model;
  std::unique_ptr<Tokenizer> tokenizer;  // on rank 0, if the checkpoint has one
};

// Finds or downloads the model, checks its files on every rank, and refuses if the ranks' differ.
// Rank 0 resolves a Hub name to a commit for all; only it calls `recorded`.
OpenModel open_model(Transport& transport, const std::string& name,
                     const RecordedCommit& recorded = {});

// (Then `place_model`.)

// Loads the weights and runs this rank's worker. On rank 0 it calls `front_door` with a running
// engine; when that returns, the workers stop and every rank returns its status.
ExitStatus run_cluster(Transport& transport, const OpenModel& opened, const Placement& placement,
                       const std::function<ExitStatus(Engine&)>& front_door,
                       const std::function<void(Rank, const StageTiming&)>& on_timing = {});

// Rank 0's, on every rank.
std::optional<ExitStatus> share_status(Transport& transport, std::optional<ExitStatus> status);

}  // namespace spillway
