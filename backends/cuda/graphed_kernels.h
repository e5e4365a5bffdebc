#pragma once

#include <tuple>
#include <variant>
#include <vector>

#include "backends/cuda/fused_kernels.h"
#include "backends/cuda/torch_device.h"

namespace spillway {

// Defers calls, and launches a sequence of them that keeps recurring as one CUDA graph. Decoding
// steps of one size make identical calls; only the contents of their memory differ.
class GraphedKernels final : public Kernels {
 public:
  GraphedKernels(const TorchDevice& torch, const GpuTraits& gpu);

  // Launches the deferred calls. Must precede any other work or event on the compute queue.
  void release();

  void pack_weights(const Matrix& host_rows, const Matrix& weights,
                    std::int64_t first_row) override {
    direct_.pack_weights(host_rows, weights, first_row);
  }
  void matmul(const Matmul& op) override { held_.emplace_back(op); }
  void gather(const Gather& gather) override { held_.emplace_back(gather); }
  void normalize(const Normalization& normalization) override { held_.emplace_back(normalization); }
  void rope(const Matrix& heads, const Matrix& cos_sin) override {
    held_.emplace_back(RopeCall{heads, cos_sin});
  }
  void store_kv(const Matrix& keys_and_values, const std::int32_t* slots,
                const KvCache& cache) override {
    held_.emplace_back(StoreKv{keys_and_values, slots, cache});
  }
  void attend(const Attend& attend) override;

 private:
  using RopeCall = std::tuple<Matrix, Matrix>;
  using StoreKv = std::tuple<Matrix, const std::int32_t*, KvCache>;
  using Decode = std::tuple<Attend, const fused::Query*, std::int64_t>;  // for FusedKernels::decode
  using Call = std::variant<Matmul, Gather, Normalization, RopeCall, StoreKv, Decode>;
  using Masking = std::tuple<const std::vector<QueryGroup>*, bool, int>;  // groups, causal, window

  struct Recurrence {
    int sightings = 0;
    GpuWork replay;
  };

  std::vector<Call> take_held();
  void run(const std::vector<Call>& calls);
  const fused::Query* table_for(const Attend& attend);

  FusedKernels direct_;
  Recorder record_;
  std::vector<Call> held_;
  // The queries of the held calls. A graph reads them from the same place in every step.
  std::vector<Masking> maskings_;
  std::vector<at::Tensor> tables_;  // by masking, and more from earlier runs
  c10::Device device_;
  Recent<std::vector<Call>, Recurrence, 32> runs_;
};

}  // namespace spillway
