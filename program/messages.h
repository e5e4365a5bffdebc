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
  std::vector<float> encoder;  // [source tokens, width]; its output in decoder stages
  std::vector<float> decoder;  // [segment tokens, width]
  // With a DeviceLink both vectors are empty, and this many floats come over the link.
  std::int64_t encoder_on_device = 0;
  std::int64_t decoder_on_device = 0;

  void serialize(auto& archive) {
    archive(step, stage, encoder, decoder, encoder_on_device, decoder_on_device);
  }
};

// To a worker: finish the queued steps, then return. To the coordinator: wake up.
struct Stop {
  void serialize(auto& /*archive*/) {}
};

// The coordinator sends each Step to all ranks of its pipeline at once, so they can prefetch
// weights before the activations arrive. Each stage replies with a StageTiming, and the last stage
// then sends the StepResult.
using WorkerMessage = std::variant<Step, ActivationMessage, Stop>;
using CoordinatorMessage = std::variant<StepResult, StageTiming, Stop>;

Payload pack(const WorkerMessage& message);
Payload pack(const CoordinatorMessage& message);
WorkerMessage unpack_for_worker(const Payload& payload);
CoordinatorMessage unpack_for_coordinator(const Payload& payload);

}  // namespace spillway
