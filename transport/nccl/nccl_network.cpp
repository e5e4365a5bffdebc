#include "transport/nccl/nccl_network.h"

#include <nccl.h>

#include <deque>

#include "base/error.h"
#include "transport/nccl/cuda_handles.h"

namespace spillway {
namespace {

constexpr int sender = 0;
constexpr int receiver = 1;

// Whether the call is complete, as opposed to under way.
bool check_nccl(ncclResult_t status) {
  if (status == ncclSuccess || status == ncclInProgress) return status == ncclSuccess;
  const std::string_view detail = ncclGetLastError(nullptr);
  fail("NCCL: {}{}{}", ncclGetErrorString(status), detail.empty() ? "" : ": ", detail);
}

// Non-blocking, since a blocking communicator would wait forever for a dead peer.
class NcclLink final : public DeviceLink {
 public:
  NcclLink(int gpu, const ncclUniqueId& id, End end)
      : gpu_(gpu), end_(end), stream_(make_stream(gpu)) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t made = nullptr;
    const ncclResult_t status =
        ncclCommInitRankConfig(&made, 2, id, end == End::sending ? sender : receiver, &config);
    communicator_.reset(made);
    check_nccl(status);
    await_link([&] { return is_ready(); }, "connecting two GPUs");
    warm_up();
  }

  ~NcclLink() override { cudaSetDevice(gpu_); }  // it may be on a thread that has used none

  std::int64_t begin(std::byte* data, Bytes bytes) override {
    use_gpu(gpu_);
    ncclComm_t communicator = communicator_.get();
    check_nccl(end_ == End::sending
                   ? ncclSend(data, bytes, ncclUint8, receiver, communicator, stream_.get())
                   : ncclRecv(data, bytes, ncclUint8, sender, communicator, stream_.get()));
    // Until then the transfer may not be on the stream, and the event would pass ahead of it.
    await_link([&] { return is_ready(); }, "starting a transfer between two GPUs");
    unfinished_.push_back(record_event(stream_.get()));
    return finished_ + std::ssize(unfinished_);
  }

  std::int64_t finished() override {
    if (unfinished_.empty()) return finished_;
    for (; !unfinished_.empty(); unfinished_.pop_front(), ++finished_) {
      const cudaError_t status = cudaEventQuery(unfinished_.front().get());
      if (status == cudaErrorNotReady) {
        cudaGetLastError();  // or the next kernel's launch would be blamed for it
        break;
      }
      check(status, "transferring between two GPUs");
    }
    is_ready();  // afterwards, since the event of a transfer that fails passes too
    return finished_;
  }

 private:
  // Throws the communicator's error, if it has one.
  bool is_ready() const {
    ncclResult_t state = ncclSuccess;
    check_nccl(ncclCommGetAsyncError(communicator_.get(), &state));
    return check_nccl(state);
  }

  // NCCL sets up a connection in its first transfer, which needs both ends at once.
  void warm_up() {
    void* memory = nullptr;
    check(cudaMalloc(&memory, mib), "allocating on the GPU");
    scratch_.reset(memory);
    const std::int64_t begun = begin(static_cast<std::byte*>(memory), mib);
    await_link([&] { return finished() == begun; }, "the first transfer between two GPUs");
  }

  int gpu_;
  End end_;
  CudaStream stream_;
  std::unique_ptr<void, cudaError_t (*)(void*)> scratch_{nullptr, cudaFree};
  std::deque<CudaEvent> unfinished_;
  std::int64_t finished_ = 0;
  // Last, so that it is aborted first: freeing memory waits for all transfers.
  std::unique_ptr<ncclComm, ncclResult_t (*)(ncclComm_t)> communicator_{nullptr, ncclCommAbort};
};

class NcclNetwork final : public DeviceNetwork {
 public:
  explicit NcclNetwork(int gpu) : gpu_(gpu) {}

  std::string invite() override {
    ncclUniqueId id;
    check_nccl(ncclGetUniqueId(&id));
    return {id.internal, sizeof id.internal};
  }

  std::unique_ptr<DeviceLink> connect(const std::string& invitation, DeviceLink::End end) override {
    ncclUniqueId id{};
    invitation.copy(id.internal, sizeof id.internal);
    return std::make_unique<NcclLink>(gpu_, id, end);
  }

 private:
  int gpu_;
};

}  // namespace

std::unique_ptr<DeviceNetwork> nccl_network(int gpu) { return std::make_unique<NcclNetwork>(gpu); }

}  // namespace spillway
