#pragma once

#include <tuple>
#include <variant>
#include <vector>

#include "worker/kernels/cuda/fused_kernels.h"
#include "worker/kernels/cuda/torch_device.h"

namespace spillway {

// Holds calls back, and launches a run of them that keeps recurring as one CUDA graph. Decoding
// steps of one size make the very same calls: all that differs is in the memory that they name.
class GraphedKernels final : public Kernels {
 public:
  GraphedKernels(const TorchDevice& torch, const GpuTraits& gpu);

  // Queues all that is held. Must come before any other work or event on the compute queue.
  void release();

  void arrange(const Matrix& host_rows, const Matrix& weights, std::int64_t first_row) override {
    direct_.arrange(host_rows, weights, first_row);
  }
  void multiply(const Product& product) override { held_.emplace_back(product); }
  void gather(const Gather& gather) override { held_.emplace_back(gather); }
  void normalize(const Normalization& normalization) override { held_.emplace_back(normalization); }
  void rotate(const Matrix& heads, const Matrix& turns) override {
    held_.emplace_back(Rotate{heads, turns});
  }
  void remember(const Matrix& keys_and_values, const std::int32_t* slots,
                const Cache& cache) override {
    held_.emplace_back(Remember{keys_and_values, slots, cache});
  }
  void attend(const Attend& attend) override;

 private:
  using Rotate = std::tuple<Matrix, Matrix>;
  using Remember = std::tuple<Matrix, const std::int32_t*, Cache>;
  using Decode = std::tuple<Attend, const fused::Query*, std::int64_t>;  // for FusedKernels::decode
  using Call = std::variant<Product, Gather, Normalization, Rotate, Remember, Decode>;
  using Masking = std::tuple<const std::vector<QueryGroup>*, bool, int>;  // groups, causal, window

  struct Recurrence {
    int sightings = 0;
    Work replay;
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
