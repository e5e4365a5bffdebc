#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <utility>
#include <vector>

#include "backends/aten/aten_kernels.h"
#include "backends/cuda/attention_batches.h"
#include "backends/cuda/recent.h"

namespace spillway {

// A GPU's default kernels: a few large ATen operators. Nothing here names CUDA, so the same code is
// tested on the CPU.
class BatchedKernels : public AtenKernels {
 public:
  // `ampere` says that the device has bfloat16 matmuls and flash attention.
  BatchedKernels(c10::Device device, std::int64_t piece, bool ampere)
      : AtenKernels(device, piece), ampere_(ampere) {}

  void matmul(const Matmul& op) override;
  void gather(const Gather& gather) override;
  void normalize(const Normalization& normalization) override;
  void rope(const Matrix& heads, const Matrix& cos_sin) override;
  void store_kv(const Matrix& keys_and_values, const std::int32_t* slots,
                const KvCache& cache) override;
  void attend(const Attend& attend) override;

 protected:
  at::Tensor sum_products(const at::Tensor& input, const at::Tensor& weights) const override;
  bool converts_input(DType weights) const override;

 private:
  struct Batch {
    int groups;
    int max_rows;
    int max_keys;
    at::Tensor rows;
    at::Tensor positions;
    at::Tensor keys;
    at::Tensor row_starts;
    at::Tensor key_starts;
  };
  struct Heads {
    std::int64_t first;  // among the query heads
    at::Tensor queries;  // [rows, heads, head_size]
    at::Tensor cached;   // [keys, key and value, KV heads, head_size]
  };

  std::vector<Batch> make_batches(std::span<const QueryGroup> groups,
                                  const BatchRules& rules) const;
  // Both return the shape of `heads.queries`.
  static at::Tensor attend_packed(const Attend& attend, const Batch& batch, const Heads& heads);
  at::Tensor attend_padded(const Attend& attend, const Batch& batch, const Heads& heads) const;

  bool ampere_;
  Recent<std::pair<BatchRules, std::vector<QueryGroup>>, std::vector<Batch>> batches_;
};

}  // namespace spillway
