#include "planner/probe/gpus.h"

#include <dlfcn.h>

#include <memory>

namespace spillway {
namespace {

// nvmlMemory_t
struct NvmlMemory {
  unsigned long long total;
  unsigned long long free;
  unsigned long long used;
};

// Loaded at run time, so that one binary serves machines with and without a driver.
class Nvml {
 public:
  // Whether the function exists and succeeds. The arguments' types must be its parameters'.
  template <typename... Arguments>
  bool call(const char* name, Arguments... arguments) const {
    void* function = library_ ? ::dlsym(library_.get(), name) : nullptr;
    return function && reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
  }

 private:
  std::unique_ptr<void, int (*)(void*)> library_{::dlopen("libnvidia-ml.so.1", RTLD_NOW),
                                                 ::dlclose};
};

}  // namespace

std::vector<Gpu> find_gpus() {
  const Nvml nvml;
  if (!nvml.call("nvmlInit_v2")) return {};
  std::vector<Gpu> gpus;
  unsigned count = 0;
  nvml.call("nvmlDeviceGetCount_v2", &count);
  for (unsigned index = 0; index < count; ++index) {
    void* device = nullptr;
    char name[96] = "";
    NvmlMemory memory{};
    if (nvml.call("nvmlDeviceGetHandleByIndex_v2", index, &device) &&
        nvml.call("nvmlDeviceGetName", device, name, unsigned{sizeof name}) &&
        nvml.call("nvmlDeviceGetMemoryInfo", device, &memory)) {
      gpus.push_back({name, static_cast<Bytes>(memory.total), static_cast<Bytes>(memory.free)});
    }
  }
  nvml.call("nvmlShutdown");
  return gpus;
}

}  // namespace spillway
