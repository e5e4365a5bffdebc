#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "program/step.h"
#include "transport/transport.h"

namespace spillway {

// The residual stream on its way to a stage.
struct ActivationMessage {
  std::int64_t step = 0;
  int stage = 0;
  std::vector<float> encoder;  // [source tokens, width]; past the encoder, its output
  std::vector<float> decoder;  // [segment tokens, width]
  // Between linked devices those are empty, and this many numbers come over the link.
  std::int64_t encoder_on_device = 0;
  std::int64_t decoder_on_device = 0;

  void serialize(auto& archive) {
    archive(step, stage, encoder, decoder, encoder_on_device, decoder_on_device);
  }
};

// To a worker: finish the steps in hand, then return. To the coordinator: wake up.
struct Stop {
  void serialize(auto& /*archive*/) {}
};

// The coordinator sends each Step to every rank of its pipeline at once, so that they can read
// weights ahead of the activations. Each stage answers with a StageTiming, and the last with the
// StepResult after that.
using WorkerMessage = std::variant<Step, ActivationMessage, Stop>;
using CoordinatorMessage = std::variant<StepResult, StageTiming, Stop>;

Payload pack(const WorkerMessage& message);
Payload pack(const CoordinatorMessage& message);
WorkerMessage unpack_for_worker(const Payload& payload);
CoordinatorMessage unpack_for_coordinator(const Payload& payload);

}  // namespace spillway
