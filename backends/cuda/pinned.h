#pragma once

#include <array>
#include <span>

#include "backends/device.h"
#include "transport/nccl/cuda_handles.h"

// Host memory that the current GPU can reach by itself.
namespace spillway {

Buffer allocate_pinned(Bytes bytes);
bool is_pinned(const void* address);

// Copies for unpinned memory, on the default stream: a step's indices, looked-up rows and the
// activations in MPI messages. CUDA's own upload from such memory may wait for the stream.
class Staging {
 public:
  Staging();

  // Waits only for earlier copies, and only if they take up every slot.
  void upload(std::byte* to, const std::byte* from, Bytes bytes);
  // Returns when the bytes are there.
  void download(std::byte* to, const std::byte* from, Bytes bytes);

 private:
  struct Slot {
    std::byte* memory = nullptr;
    CudaEvent copied{nullptr, cudaEventDestroy};
    std::span<std::byte> destination;  // of a download that is under way

    void vacate();
  };

  Slot& next_slot();

  std::array<Slot, 8> slots_;
  std::size_t turn_ = 0;
  Buffer memory_;
};

}  // namespace spillway
