#pragma once

#include <memory>

#include "backends/device.h"

namespace spillway {

// Zeroed, page-aligned memory that costs nothing until it is touched.
Buffer allocate_pages(Bytes bytes);

// The CPU. Its queues are synchronous: work is done when the call returns.
class HostDevice final : public Device {
 public:
  explicit HostDevice(std::unique_ptr<Kernels> kernels) : kernels_(std::move(kernels)) {}

  Kernels& kernels() override { return *kernels_; }
  bool shares_host_memory() const override { return true; }
  Buffer allocate(Bytes bytes) override { return allocate_pages(bytes); }
  Buffer allocate_host(Bytes bytes) override { return allocate_pages(bytes); }
  void upload(Queue queue, std::byte* to, const void* from, Bytes bytes) override;
  void download(void* to, const std::byte* from, Bytes bytes) override;
  Event record(Queue /*queue*/) override { return nullptr; }
  void wait(Queue /*queue*/, const Event& /*event*/) override {}

 private:
  std::unique_ptr<Kernels> kernels_;
};

}  // namespace spillway
