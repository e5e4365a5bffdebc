// The CUDA runtime, for one GPU a process.
#include <cuda_runtime_api.h>

#include <atomic>
#include <cstring>
#include <map>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "settings.h"
#include "stream.h"

void CUstream_st::push(std::function<void()> work) {
  const std::scoped_lock lock(mutex_);
  last_ = std::async(std::launch::async, [before = last_, work = std::move(work)]() mutable {
    std::exchange(before, {}).wait();
    std::this_thread::sleep_for(std::chrono::microseconds(30));
    std::exchange(work, {})();
  });
}

std::shared_future<void> CUstream_st::end() {
  const std::scoped_lock lock(mutex_);
  return last_;
}

// NOLINTBEGIN(readability-identifier-naming)
struct CUevent_st {
  std::shared_future<void> passed;  // not valid on the default stream
  long number = -1;                 // among the events of the default stream
};

namespace {

std::mutex mutex;
std::set<cudaStream_t> streams;
std::map<const void*, const void*> pinned;  // the start of each range, by its end
std::atomic<long> default_events = 0;

bool is_pinned(const void* address) {
  const std::scoped_lock lock(mutex);
  const auto range = pinned.upper_bound(address);
  return range != pinned.end() && range->second <= address;
}

void pass(const CUevent_st& event) {
  if (event.passed.valid()) event.passed.wait();
}

// A real GPU would now run out of work.
void note_drain() { spillway::simulated::log("drain"); }

void wait_for_all_streams() {
  std::vector<std::shared_future<void>> ends;
  {
    const std::scoped_lock lock(mutex);
    for (cudaStream_t stream : streams) ends.push_back(stream->end());
  }
  for (const auto& end : ends) end.wait();
}

cudaError_t queue(cudaStream_t stream, const std::function<void()>& work) {
  stream ? stream->push(work) : work();
  return cudaSuccess;
}

}  // namespace

const char* cudaGetErrorString(cudaError_t /*error*/) { return "simulated fault"; }
cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaSetDevice(int gpu) {
  return gpu < spillway::simulated::gpu_count() ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*gpu*/) {
  // Enough multiprocessors that a lone query's keys are shared out, and a batch's are not.
  const std::map<cudaDeviceAttr, int> known{
      {cudaDevAttrComputeCapabilityMajor, spillway::simulated::generation()},
      {cudaDevAttrComputeCapabilityMinor, 5},
      {cudaDevAttrMultiProcessorCount, 6}};
  if (!known.contains(attribute)) return cudaErrorInvalidValue;
  *value = known.at(attribute);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  *memory = std::malloc(bytes);
  if (!*memory) return cudaErrorMemoryAllocation;
  std::memset(*memory, 0xFF, bytes);  // NaN in every type
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  note_drain();
  wait_for_all_streams();
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* memory, size_t bytes, unsigned /*flags*/) {
  const std::scoped_lock lock(mutex);
  pinned[static_cast<char*>(memory) + bytes] = memory;
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* memory) {
  const std::scoped_lock lock(mutex);
  pinned.erase(pinned.upper_bound(memory));
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  attributes->type = is_pinned(address) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  // A real GPU takes this too, but may hold the host until all before it is done.
  if (!stream && !is_pinned(kind == cudaMemcpyHostToDevice ? from : to))
    return cudaErrorInvalidValue;
  // Every stage begins with such a copy, which here acts as the loading of a kernel does on a GPU.
  if (!stream && kind == cudaMemcpyHostToDevice) wait_for_all_streams();
  return queue(stream, [=] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const std::scoped_lock lock(mutex);
  streams.insert(*stream = new CUstream_st);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::unique_ptr<CUstream_st> owned(stream);
  const std::scoped_lock lock(mutex);
  streams.erase(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return queue(stream, [copy = *event]() { pass(copy); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->passed = stream ? stream->end() : std::shared_future<void>();
  event->number = stream ? -1 : ++default_events;
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (event->number == default_events) note_drain();
  if (event->number < 0) spillway::simulated::log("copy-wait");
  pass(*event);
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const bool passed = !event->passed.valid() ||
                      event->passed.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  return passed ? cudaSuccess : cudaErrorNotReady;
}
// NOLINTEND(readability-identifier-naming)
