#pragma once

#include "backends/cpu/tuned/quantized.h"

namespace spillway::SPILLWAY_SET {

// A matmul's input rows, in the form that its tiles read.
struct Inputs {
  const std::byte* data;
  Bytes stride;
};

class TunedKernels final : public Kernels {
 public:
  explicit TunedKernels(ThreadPool& pool)
      : pool_(pool), scratch_(allocate_pages(pool.size() * thread_scratch_bytes)) {}

  void pack_weights(const Matrix& host_rows, const Matrix& weights,
                    std::int64_t first_row) override;
  void matmul(const Matmul& op) override;
  void gather(const Gather& gather) override;
  void normalize(const Normalization& normalization) override;
  void rope(const Matrix& heads, const Matrix& cos_sin) override;
  void store_kv(const Matrix& keys_and_values, const std::int32_t* slots,
                const KvCache& cache) override;
  void attend(const Attend& attend) override;

 private:
  Inputs inputs_of(const Matmul& op);
  std::byte* scratch(int thread) const { return scratch_.get() + thread * thread_scratch_bytes; }

  // Calls `work(row, thread)` for each row, in batches large enough to be worth a thread.
  template <typename Body>
  void for_each_row(const Matrix& matrix, const Body& work) {
    const std::int64_t batch = divide_up(16 * kib, matrix.columns);
    pool_.run(divide_up(matrix.rows, batch), [&](std::int64_t index, int thread) {
      const std::int64_t end = std::min(matrix.rows, (index + 1) * batch);
      for (std::int64_t row = index * batch; row < end; ++row) work(row, thread);
    });
  }

  ThreadPool& pool_;
  Buffer scratch_;
  Buffer quantized_inputs_;
  Bytes quantized_capacity_ = 0;
};

// Packed weights are their panels, one after another.
inline std::byte* panel_of(const Matrix& weights, std::int64_t row) {
  return weights.data + row / panel_width * panel_bytes(weights.row_bytes());
}

}  // namespace spillway::SPILLWAY_SET
