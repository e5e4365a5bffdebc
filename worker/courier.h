#pragma once

#include <optional>
#include <vector>

#include "planner/footprint.h"
#include "transport/device_link.h"
#include "worker/cargo.h"

namespace spillway {

// Takes activations from stage to stage. Over a link, the numbers go from device to device and
// their message only announces them; messages keep their order, so transfers need no tags.
class Courier {
 public:
  Courier(const Pipeline& pipeline, const Workspace& columns, Transport& transport, Device& device,
          DeviceLinks links);

  // For every message from another rank, as soon as it comes: the sender's device waits for this.
  void collect(const Activations& activations, Rank from);
  // Before a stage. The result refers to `activations`.
  Cargo unpack(Activations& activations);
  // After a stage that the device has finished, unless this rank has the next one too.
  void send(Activations activations, Rank to);
  // In place of `send`, after the last stage.
  void discard(const Activations& activations);

  // Whether to start no stage for now. CUDA waits for everything on the device, sends included,
  // when it loads a kernel or frees memory, and a ring of ranks that all did so would never
  // collect. Every ring has a link to a lower rank, so it is enough that its sender stays ready.
  bool is_held_up();
  bool is_sending();

 private:
  // Where a step's activations stay while they are on this rank.
  struct Berth {
    Buffer buffer;
    std::optional<std::int64_t> step;
    DeviceLink* link = nullptr;  // of the last transfer in or out
    std::int64_t transfer = 0;
  };

  Berth& berth_of(const Activations& activations);
  Berth& claim(const Activations& activations);
  bool is_sending_below(Rank limit);

  Transport& transport_;
  Device& device_;
  std::vector<Berth> berths_;          // none if the device shares host memory
  std::map<Rank, std::int64_t> sent_;  // transfers begun, by link
  DeviceLinks links_;                  // last, to let go of the berths before they are freed
};

}  // namespace spillway
