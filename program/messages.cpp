#include "program/messages.h"

#include <cereal/types/map.hpp>
#include <cereal/types/utility.hpp>
#include <cereal/types/variant.hpp>

#include "transport/archive.h"

namespace spillway {

Payload pack(const WorkerMessage& message) {
  // Activations can be hundreds of megabytes, which a growing buffer would hold twice.
  std::size_t expected_bytes = 256;
  if (const auto* activations = std::get_if<ActivationMessage>(&message)) {
    expected_bytes += (activations->encoder.size() + activations->decoder.size()) * sizeof(float);
  }
  return to_payload(message, expected_bytes);
}

Payload pack(const CoordinatorMessage& message) { return to_payload(message); }

WorkerMessage unpack_for_worker(const Payload& payload) {
  return from_payload<WorkerMessage>(payload);
}

CoordinatorMessage unpack_for_coordinator(const Payload& payload) {
  return from_payload<CoordinatorMessage>(payload);
}

}  // namespace spillway
