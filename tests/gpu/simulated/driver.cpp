// libcuda.so.1, as far as finding GPUs goes.
#include <cuda.h>

#include <cstdio>
#include <sstream>
#include <vector>

#include "settings.h"

namespace {

using namespace spillway::simulated;

std::vector<int> visible() {
  std::vector<int> gpus;
  if (const char* listed = std::getenv("CUDA_VISIBLE_DEVICES")) {
    std::istringstream list(listed);
    for (int gpu = 0; list >> gpu && gpu >= 0 && gpu < gpu_count(); list.ignore()) {
      gpus.push_back(gpu);
    }
  } else {
    for (int gpu = 0; gpu < gpu_count(); ++gpu) gpus.push_back(gpu);
  }
  return gpus;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
CUresult cuInit(unsigned /*flags*/) {
  if (has_fault("driver")) return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
  return visible().empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult /*error*/, const char** text) {
  *text = "simulated fault";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = static_cast<int>(visible().size());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int number) {
  *device = visible().at(number);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  std::snprintf(name, length, "Simulated %c", 'A' + device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  *uuid = {};
  uuid->bytes[sizeof uuid->bytes - 1] = static_cast<char>(device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  if (attribute != CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return CUDA_ERROR_INVALID_VALUE;
  *value = generation();
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
  *context = nullptr;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext /*context*/) { return CUDA_SUCCESS; }

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  *free = *total = 16 << 20;
  return CUDA_SUCCESS;
}
// NOLINTEND(readability-identifier-naming)
