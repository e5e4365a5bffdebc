#pragma once

#include <cstdint>
#include <vector>

#include "transport/messages.h"
#include "worker/device.h"

namespace spillway {

// A step's residual streams as a stage finds and leaves them: in their message if the device
// shares host memory, and otherwise in a buffer of the device, the encoder's numbers first.
class Cargo {
 public:
  enum class Side { encoder, decoder };

  Cargo(Device& device, Activations& activations, std::byte* buffer)
      : device_(device), activations_(activations), buffer_(buffer) {}

  // Returns float32 [rows, width] at `into`, without columns if no stage has loaded that side.
  Matrix unload(Side side, std::int64_t rows, std::byte* into) const;
  void load(Side side, const Matrix& stream);

  // Between the message and the buffer, for a rank that no link reaches.
  void move_to_device();  // only queues the copy, which this object must outlast
  void move_to_host();

 private:
  std::vector<float>& on_host(Side side) const;
  std::int64_t& on_device(Side side) const;
  std::byte* place_of(Side side) const;

  Device& device_;
  Activations& activations_;
  std::byte* buffer_;
  std::vector<std::vector<float>> uploading_;
};

}  // namespace spillway
