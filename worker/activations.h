#pragma once

#include <cstdint>
#include <vector>

#include "backends/device.h"
#include "program/messages.h"

namespace spillway {

// A step's residual streams between stages. They live in the message if the device shares host
// memory, and otherwise in a device buffer, the encoder's first.
class Activations {
 public:
  enum class Side { encoder, decoder };

  Activations(Device& device, ActivationMessage& message, std::byte* buffer)
      : device_(device), message_(message), buffer_(buffer) {}

  // Returns float32 [rows, width] at `into`; it has no columns if no stage has written that side.
  Matrix unload(Side side, std::int64_t rows, std::byte* into) const;
  void load(Side side, const Matrix& stream);

  // Copies between the message and the buffer, for a peer without a DeviceLink.
  void move_to_device();  // only queues the copy, which this object must outlast
  void move_to_host();

 private:
  std::vector<float>& on_host(Side side) const;
  std::int64_t& on_device(Side side) const;
  std::byte* place_of(Side side) const;

  Device& device_;
  ActivationMessage& message_;
  std::byte* buffer_;
  std::vector<std::vector<float>> uploading_;
};

}  // namespace spillway
