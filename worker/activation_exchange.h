#pragma once

#include <optional>
#include <vector>

#include "program/memory_layout.h"
#include "transport/device_link.h"
#include "worker/activations.h"

namespace spillway {

// Takes activations from stage to stage. Over a link, the numbers go from device to device and
// their message only announces them; messages keep their order, so transfers need no tags.
class ActivationExchange {
 public:
  ActivationExchange(const Pipeline& pipeline, const MemoryLayout& layout, Transport& transport,
                     Device& device, DeviceLinks links);

  // For every message from another rank, as soon as it comes: the sender's device waits for this.
  void collect(const ActivationMessage& message, Rank from);
  // Before a stage. The result refers to `message`.
  Activations unpack(ActivationMessage& message);
  // After a stage that the device has finished, unless this rank has the next one too.
  void send(ActivationMessage message, Rank to);
  // In place of `send`, after the last stage.
  void discard(const ActivationMessage& message);

  // Whether to start no stage for now. CUDA waits for everything on the device, sends included,
  // when it loads a kernel or frees memory, and a ring of ranks that all did so would never
  // collect. Every ring has a link to a lower rank, so it is enough that its sender stays ready.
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
  DeviceLinks links_;                      // last, to let go of the berths before they are freed
};

}  // namespace spillway
