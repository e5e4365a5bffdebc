#include "backends/backends.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>

#include "backends/aten/entry.h"
#include "backends/cpu/instruction_sets.h"
#include "backends/cuda/entry.h"
#include "backends/device_check.h"
#include "backends/host_device.h"
#include "base/error.h"

namespace spillway {
namespace {

// libtorch takes longer to load than a small model does, so the back ends that need it are modules
// that load on first use, found through the program's run path.
template <typename Function>
Function* module_entry(const char* module, const char* name) {
  void* library = ::dlopen(module, RTLD_NOW | RTLD_LOCAL);
  void* entry = library ? ::dlsym(library, name) : nullptr;
  if (!entry) refuse("cannot load {}: {}", module, ::dlerror());
  return reinterpret_cast<Function*>(entry);
}

}  // namespace

std::vector<std::string> runnable_cpu_kernels() {
  std::vector<std::string> names;
  for (const InstructionSet& set : runnable_instruction_sets()) names.emplace_back(set.name);
  names.emplace_back("portable");
  return names;
}

std::string cpu_kernels_name() {
  const std::vector<std::string> names = runnable_cpu_kernels();
  const char* wanted = std::getenv("SPILLWAY_KERNELS");
  if (!wanted || !*wanted) return names.front();
  if (std::ranges::find(names, wanted) == names.end()) {
    refuse("SPILLWAY_KERNELS is '{}', but this CPU runs {}", wanted, fmt::join(names, ", "));
  }
  return wanted;
}

std::unique_ptr<Kernels> make_cpu_kernels(std::string_view name, ThreadPool& pool) {
  for (const InstructionSet& set : runnable_instruction_sets()) {
    if (set.name == name) return set.make_kernels(pool);
  }
  auto* make =
      module_entry<decltype(spillway_aten_kernels)>("libspillway_aten.so", "spillway_aten_kernels");
  return std::unique_ptr<Kernels>(make(pool.size()));
}

std::string gpu_kernels_name() {
  const char* given = std::getenv("SPILLWAY_GPU_KERNELS");
  std::string wanted = given && *given ? given : "aten";
  if (wanted != "aten" && wanted != "fused" && wanted != "graphs") {
    refuse("SPILLWAY_GPU_KERNELS is '{}', not aten, fused or graphs", wanted);
  }
  return wanted;
}

std::string cuda_version() { return SPILLWAY_CUDA_VERSION; }

std::unique_ptr<Device> open_device(int gpu, ThreadPool& pool) {
  if (gpu >= 0) {
    const std::string kernels = gpu_kernels_name();
    auto* open =
        module_entry<decltype(spillway_cuda_device)>("libspillway_cuda.so", "spillway_cuda_device");
    return std::unique_ptr<Device>(open(gpu, kernels.c_str()));
  }
  return std::make_unique<HostDevice>(make_cpu_kernels(cpu_kernels_name(), pool));
}

}  // namespace spillway
