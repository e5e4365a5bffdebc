// ATen's processor in place of a GPU, with the operators that only CUDA has.
#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

#include "backends/cuda/torch_device.h"
#include "settings.h"

namespace spillway {
namespace {

using at::Tensor;
using Optional = std::optional<Tensor>;

Tensor multiply_widely(const Tensor& left, const Tensor& right, at::ScalarType type) {
  TORCH_CHECK(simulated::generation() >= 8 || left.scalar_type() == at::kHalf);
  TORCH_CHECK(left.scalar_type() == right.scalar_type() && type == at::kFloat);
  return left.to(type).mm(right.to(type)) * (simulated::has_fault("product") ? 1.01 : 1);
}

Tensor& multiply_widely_into(const Tensor& left, const Tensor& right, at::ScalarType type,
                             Tensor& output) {
  TORCH_CHECK(output.scalar_type() == type);
  return output.copy_(multiply_widely(left, right, type));
}

// FlashAttention 2 on packed sequences, with the demands that it makes. Its masks align the last
// query of a sequence with the last key.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> flash_attention(
    const Tensor& queries, const Tensor& keys, const Tensor& values, const Optional& row_starts,
    const Optional& key_starts, int64_t max_rows, int64_t max_keys, double dropout, bool causal,
    bool /*debug*/, std::optional<double> scale, std::optional<int64_t> left,
    std::optional<int64_t> right, const Optional& /*used_keys*/, const Optional& /*slopes*/) {
  TORCH_CHECK(simulated::generation() >= 8 && dropout == 0);
  const at::ScalarType type = queries.scalar_type();
  TORCH_CHECK(type == at::kBFloat16 || type == at::kHalf);
  for (const Tensor& tensor : {queries, keys, values}) {
    TORCH_CHECK(tensor.scalar_type() == type && tensor.dim() == 3);
    TORCH_CHECK(tensor.size(2) % 8 == 0 && tensor.size(2) <= 256 && tensor.stride(2) == 1);
    TORCH_CHECK(tensor.stride(0) % 8 == 0 && tensor.stride(1) % 8 == 0);
    TORCH_CHECK(reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr()) % 16 == 0);
  }
  if (causal) right = 0;
  const Tensor output = at::empty_like(queries);
  for (int64_t i = 0; i + 1 < row_starts->size(0); ++i) {
    const auto sequence = [&](const Tensor& all, const Optional& starts) {
      const int* start = starts->const_data_ptr<int>() + i;
      return all.slice(0, start[0], start[1]).transpose(0, 1);
    };
    const auto for_each_head = [&](const Tensor& all) {
      return sequence(all, key_starts)
          .to(at::kFloat)
          .repeat_interleave(queries.size(1) / keys.size(1), 0);
    };
    const Tensor scores =
        sequence(queries, row_starts).to(at::kFloat).matmul(for_each_head(keys).mT()) * *scale;
    const int64_t rows = scores.size(1);
    const int64_t count = scores.size(2);
    TORCH_CHECK(rows <= max_rows && count <= max_keys);
    const Tensor ahead = at::arange(count) - at::arange(count - rows, count).unsqueeze(1);
    if (right) scores.masked_fill_(ahead > *right, -INFINITY);
    if (left) scores.masked_fill_(ahead < -*left, -INFINITY);
    const Tensor weights = scores.softmax(-1).to(type).to(at::kFloat);
    sequence(output, row_starts).copy_(weights.matmul(for_each_head(values)));
  }
  return {output, {}, {}, {}, {}};
}

TORCH_LIBRARY_IMPL(aten, CPU, library) {
  library.impl("mm.dtype", multiply_widely);
  library.impl("mm.dtype_out", multiply_widely_into);
  library.impl("_flash_attention_forward", flash_attention);
}

}  // namespace

TorchDevice prepare_torch_device(int /*gpu*/) { return {at::kCPU, simulated::piece()}; }

// The work keeps the arguments that it had when it was recorded, as a graph does.
Recorder graph_recorder(c10::Device /*device*/) {
  return [](const GpuWork& work) {
    return [work] {
      simulated::log("replay");
      work();
    };
  };
}

}  // namespace spillway
