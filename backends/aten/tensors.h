#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <vector>

#include "model/dtype.h"

// Between Spillway's memory and ATen's tensors. Nothing here waits for a GPU.
namespace spillway {

inline at::ScalarType scalar_type(DType type) {
  return type == DType::float32 ? at::kFloat : type == DType::bfloat16 ? at::kBFloat16 : at::kHalf;
}

inline at::Tensor view_on(c10::Device device, const void* data, at::ScalarType type,
                          at::IntArrayRef sizes, at::IntArrayRef strides) {
  return at::for_blob(const_cast<void*>(data), sizes)
      .strides(strides)
      .options(at::TensorOptions(type).device(device))
      .target_device(device)
      .make_tensor();
}

// ATen keeps pinned memory from reuse until the copies out of it are done.
template <typename Value>
at::Tensor to_device(c10::Device device, const std::vector<Value>& values) {
  const auto type = c10::CppTypeToScalarType<Value>::value;
  const at::Tensor host =
      at::empty({std::ssize(values)}, at::TensorOptions(type).pinned_memory(!device.is_cpu()));
  std::ranges::copy(values, host.data_ptr<Value>());
  return host.to(device, type, /*non_blocking=*/true);
}

// In pinned memory, which holds the values once the compute queue has passed this point.
inline at::Tensor to_host(const at::Tensor& tensor) {
  return tensor.contiguous().to(at::kCPU, tensor.scalar_type(), /*non_blocking=*/true);
}

}  // namespace spillway
