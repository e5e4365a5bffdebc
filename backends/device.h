#pragma once

#include <cstddef>
#include <memory>

#include "backends/kernels.h"
#include "backends/thread_pool.h"
#include "base/types.h"

namespace spillway {

class DeviceNetwork;
class Sampler;

using Buffer = std::shared_ptr<std::byte>;

// A point in a queue, like a CUDA event. A null one has already passed.
class Mark {
 public:
  virtual ~Mark() = default;
  virtual void wait_on_host() = 0;
};
using Event = std::shared_ptr<Mark>;

// Memory, kernels, and two in-order queues (compute and copy) that run asynchronously to the host.
// The copy queue may be fed from several threads.
class Device {
 public:
  enum class Queue { compute, copy };

  virtual ~Device() = default;

  virtual Kernels& kernels() = 0;
  // Null if the host can read the logits in place.
  virtual Sampler* sampler() { return nullptr; }
  // Links it to the devices of other ranks. Only a GPU has one.
  virtual DeviceNetwork* network() { return nullptr; }

  // Whether kernels can read and write host memory, so that nothing needs copying.
  virtual bool shares_host_memory() const = 0;
  virtual Buffer allocate(Bytes bytes) = 0;
  // Host memory that copies can use without blocking, aligned for direct reads.
  virtual Buffer allocate_host(Bytes bytes) = 0;

  // The host's side of a copy must stay untouched until the queue has passed it.
  virtual void upload(Queue queue, std::byte* to, const void* from, Bytes bytes) = 0;
  virtual void download(void* to, const std::byte* from, Bytes bytes) = 0;  // on the compute queue

  virtual Event record(Queue queue) = 0;
  // Makes later work on `queue` wait until `event` has passed.
  virtual void wait(Queue queue, const Event& event) = 0;

  void finish(Queue queue) {
    if (const Event event = record(queue)) event->wait_on_host();
  }
};

// The CPU if `gpu` is -1. The pool must outlive the device.
std::unique_ptr<Device> open_device(int gpu, ThreadPool& pool);

}  // namespace spillway
