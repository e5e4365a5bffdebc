#pragma once

#include <tuple>

#include "worker/kernels/cuda/batched_kernels.h"

namespace spillway {

// Puts the hand-written kernels of fused.cu in place of ATen's. Products stay with cuBLAS, and
// prefill with batched attention. They go to the calling thread's current GPU, which is set by
// every copy, and so at the start of every stage.
class FusedKernels final : public BatchedKernels {
 public:
  using BatchedKernels::BatchedKernels;

  void normalize(const Normalization& normalization) override;
  void rotate(const Matrix& heads, const Matrix& turns) override;
  void remember(const Matrix& keys_and_values, const std::int32_t* slots,
                const Cache& cache) override;
  void attend(const Attend& attend) override;

 private:
  struct Division {
    at::Tensor queries;  // of the groups that decode, as fused::Query
    std::vector<QueryGroup> prefilling;
  };

  void complete(const Product& product, const at::Tensor& sums) override;
  Division divide(const Attend& attend) const;

  // By whether it is causal, its window and its groups.
  Recent<std::tuple<bool, int, std::vector<QueryGroup>>, Division> divisions_;
};

}  // namespace spillway
