#include "runtime/probe/gpus.h"

#include <dlfcn.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/log.h"

namespace spillway {
namespace {

// From cuda.h.
constexpr int stub_library = 34;
constexpr int no_device = 100;
constexpr int compute_capability_major = 75;

// Loaded at run time, so that one binary serves machines with and without a driver.
void* driver() {
  static void* const library = ::dlopen("libcuda.so.1", RTLD_NOW);
  return library;
}

// The arguments' types must be the function's parameters'.
template <typename... Arguments>
int status_of(const char* name, Arguments... arguments) {
  void* function = ::dlsym(driver(), name);
  if (!function) refuse("the NVIDIA driver is too old: it lacks {}", name);
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

const char* reason_for(int status) {
  const char* text = nullptr;
  status_of("cuGetErrorString", status, &text);
  return text ? text : "unknown error";
}

void call(const char* name, auto... arguments) {
  if (const int status = status_of(name, arguments...)) {
    refuse("cannot use the GPU: {} ({}); CUDA_VISIBLE_DEVICES='' does without it",
           reason_for(status), name);
  }
}

int handle_of(int number) {
  int handle = 0;
  call("cuDeviceGet", &handle, number);
  return handle;
}

bool start_driver() {
  if (!driver()) return false;
  const int status = status_of("cuInit", 0U);
  if (status != 0 && status != no_device && status != stub_library) {
    warn("computing on the CPU, since the NVIDIA driver fails: {}", reason_for(status));
  }
  return status == 0;
}

}  // namespace

std::vector<Gpu> find_gpus() {
  static const bool started = start_driver();
  int count = 0;
  if (started) call("cuDeviceGetCount", &count);
  std::vector<Gpu> gpus;
  for (int number = 0; number < count; ++number) {
    const int handle = handle_of(number);
    char name[256] = "";
    Gpu gpu{.number = number, .uuid = std::string(16, '\0')};
    call("cuDeviceGetName", name, int{sizeof name}, handle);
    call("cuDeviceGetUuid_v2", gpu.uuid.data(), handle);
    call("cuDeviceGetAttribute", &gpu.generation, compute_capability_major, handle);
    gpu.name = name;
    gpus.push_back(gpu);
  }
  return gpus;
}

Bytes free_memory_of(const Gpu& gpu) {
  // The context is never released: the CUDA runtime goes on to use the same one.
  void* context = nullptr;
  call("cuDevicePrimaryCtxRetain", &context, handle_of(gpu.number));
  call("cuCtxSetCurrent", context);
  std::size_t free = 0;
  std::size_t total = 0;
  call("cuMemGetInfo_v2", &free, &total);
  return static_cast<Bytes>(free);
}

std::vector<std::optional<Gpu>> assign_gpus(std::span<const std::vector<Gpu>> seen, bool share) {
  std::map<std::string, int> users;
  std::vector<std::optional<Gpu>> dealt;
  for (const std::vector<Gpu>& gpus : seen) {
    const auto least_busy =
        std::ranges::min_element(gpus, {}, [&](const Gpu& gpu) { return users[gpu.uuid]; });
    const bool gets_one = least_busy != gpus.end() && (share || users[least_busy->uuid] == 0);
    if (gets_one) ++users[least_busy->uuid];
    dealt.push_back(gets_one ? std::optional(*least_busy) : std::nullopt);
  }
  return dealt;
}

}  // namespace spillway
