#pragma once

#include <c10/core/Device.h>

#include "backends/kernels.h"

namespace at {
class Tensor;
}

namespace spillway {

// Every kernel in plain ATen operators: the reference for the tuned kernels, and the back end for
// CPUs that have none.
class AtenKernels : public Kernels {
 public:
  // Plans do not count ATen's temporaries, so work is done in chunks of about `piece` elements.
  explicit AtenKernels(c10::Device device, std::int64_t piece = 1 << 22)
      : device_(device), chunk_(piece) {}

  void pack_weights(const Matrix& host_rows, const Matrix& weights,
                    std::int64_t first_row) override;
  void matmul(const Matmul& op) override;
  void gather(const Gather& gather) override;
  void normalize(const Normalization& normalization) override;
  void rope(const Matrix& heads, const Matrix& cos_sin) override;
  void store_kv(const Matrix& keys_and_values, const std::int32_t* slots,
                const KvCache& cache) override;
  void attend(const Attend& attend) override;

 protected:
  c10::Device device() const { return device_; }
  std::int64_t piece() const { return chunk_; }
  // Calls `work(first_row, rows)` for each chunk of a matrix.
  void in_chunks(std::int64_t rows, std::int64_t columns, const auto& work) const {
    const std::int64_t max_rows = divide_up(chunk_, columns);
    for (std::int64_t first = 0; first < rows; first += max_rows) {
      work(first, std::min(max_rows, rows - first));
    }
  }

  at::Tensor view(const Matrix& matrix) const;  // bytes, if it is quantised
  at::Tensor view(const float* values, std::int64_t count) const;
  at::Tensor view(const std::int32_t* indices, std::int64_t count) const;
  at::Tensor view(const KvCache& cache) const;  // [slots, key and value, heads, head_size]

  // input · weightsᵀ, summed and returned in float32.
  virtual at::Tensor sum_products(const at::Tensor& input, const at::Tensor& weights) const;
  // Whether `sum_products` copies its input to another type.
  virtual bool converts_input(DType weights) const { return weights != DType::float32; }
  // The matmul's epilogue: bias, activation and gate. May overwrite `sums`.
  virtual void complete(const Matmul& op, const at::Tensor& sums);

 private:
  at::Tensor weigh(const at::Tensor& input, const Matrix& weights) const;
  void attend_group(const Attend& attend, const QueryGroup& group) const;

  c10::Device device_;
  std::int64_t chunk_;
};

}  // namespace spillway
