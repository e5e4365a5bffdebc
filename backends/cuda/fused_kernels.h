#pragma once

#include <tuple>

#include "backends/cuda/batched_kernels.h"
#include "backends/cuda/fused.h"
#include "backends/cuda/gpu_traits.h"
#include "backends/cuda/torch_device.h"

namespace spillway {

constexpr std::int64_t query_fields = sizeof(fused::Query) / sizeof(std::int32_t);

// Whether fused::attend suits the group.
bool decodes(const Attend& attend, const QueryGroup& group);
// The fields of a fused::Query for each row of such groups.
std::vector<std::int32_t> decoding_queries(const Attend& attend);

// Replaces ATen's kernels with the hand-written ones of fused.cu. Matmuls stay with cuBLAS, and
// prefill with batched attention. They run on the calling thread's current GPU, which every copy
// sets, and so is set at the start of every stage.
class FusedKernels final : public BatchedKernels {
 public:
  FusedKernels(const TorchDevice& torch, const GpuTraits& gpu);

  void normalize(const Normalization& normalization) override;
  void rope(const Matrix& heads, const Matrix& cos_sin) override;
  void store_kv(const Matrix& keys_and_values, const std::int32_t* slots,
                const KvCache& cache) override;
  void attend(const Attend& attend) override;
  // `queries`, on the device, replaces the groups.
  void decode(const Attend& attend, const fused::Query* queries, std::int64_t count);

 private:
  struct Division {
    at::Tensor queries;  // of the groups that decode, as fused::Query
    std::vector<QueryGroup> prefilling;
  };

  void complete(const Matmul& op, const at::Tensor& sums) override;

  // By whether it is causal, its window and its groups.
  Recent<std::tuple<bool, int, std::vector<QueryGroup>>, Division> divisions_;
  at::Tensor scratch_;  // a row for each fused::PartialSum
};

}  // namespace spillway
