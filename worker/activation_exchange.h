#pragma once

#include <optional>
#include <vector>

#include "program/memory_layout.h"
#include "transport/device_link.h"
#include "worker/activations.h"

namespace spillway {

// Moves activations between pipeline stages. With a DeviceLink the data goes from device to device
// and the message only announces it. Messages stay in order, so transfers need no tags.
class ActivationExchange {
 public:
  ActivationExchange(const Pipeline& pipeline, const MemoryLayout& layout, Transport& transport,
                     Device& device, DeviceLinks links);

  // Call as soon as a message arrives from another rank, since the sender's device waits for it.
  void collect(const ActivationMessage& message, Rank from);
  // Before a stage. The result refers to `message`.
  Activations unpack(ActivationMessage& message);
  // After a stage that the device has finished, unless this rank has the next one too.
  void send(ActivationMessage message, Rank to);
  // In place of `send`, after the last stage.
  void discard(const ActivationMessage& message);

  // Whether to delay the next stage. CUDA synchronises the device, sends included, when it loads a
  // kernel or frees memory, so a ring of ranks that all did so would deadlock. Every ring has a
  // link to a lower rank, so it is enough that this link's sender stays ready to receive.
  bool is_held_up();
  bool is_sending();

 private:
  // Where a step's activations stay while they are on this rank.
  struct ActivationBuffer {
    Buffer buffer;
    std::optional<std::int64_t> step;
    DeviceLink* link = nullptr;  // of the last transfer in or out
    std::int64_t transfer = 0;
  };

  ActivationBuffer& buffer_of(const ActivationMessage& message);
  ActivationBuffer& claim(const ActivationMessage& message);
  bool is_sending_below(Rank limit);

  Transport& transport_;
  Device& device_;
  std::vector<ActivationBuffer> buffers_;  // none if the device shares host memory
  std::map<Rank, std::int64_t> sent_;      // transfers begun, by link
  DeviceLinks links_;  // last, so that links stop using the buffers before those are freed
};

}  // namespace spillway
