#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "model/blocks.h"
#include "model/quantization.h"

// The kernels that a back end supplies. Pointers are to device memory unless said otherwise.
namespace spillway {

struct Matrix {
  std::byte* data = nullptr;
  DType type = DType::float32;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t stride = columns;                   // elements from one row to the next
  Quantization quantization = Quantization::none;  // only weights, which are never sliced by column
  // In the back end's own layout, which only `pack_weights`, `gather` and `matmul` understand.
  bool packed = false;

  Precision precision() const { return {type, quantization}; }
  Bytes row_bytes() const { return precision().row_bytes(columns); }
  Bytes stride_bytes() const { return precision().row_bytes(stride); }
  std::byte* at(std::int64_t row, std::int64_t column = 0) const {
    return data + row * stride_bytes() + column * size_of(type);
  }
  Matrix row_range(std::int64_t first, std::int64_t count) const {
    return {at(first), type, count, columns, stride, quantization};
  }
  Matrix column_range(std::int64_t first, std::int64_t count) const {
    return {at(0, first), type, rows, count, stride};
  }
  Bytes bytes() const { return rows * stride_bytes(); }
  bool operator==(const Matrix&) const = default;
};

// output = activation(input · weightsᵀ + bias) · gate, summed in float32.
struct Matmul {
  Matrix input;    // [rows, inputs], of Kernels::operand_type
  Matrix weights;  // [outputs, inputs]
  const float* bias = nullptr;
  Activation activation = Activation::none;
  Matrix gate;  // optional: float32, [rows, outputs]
  bool add_to_output = false;
  Matrix output;            // [rows, outputs]
  bool same_input = false;  // the previous matmul had this input too, for other rows of the weights

  bool operator==(const Matmul&) const = default;
};

// output[output_rows[i]] = scale · row_scales[i] · from[rows[i]], for each i below output.rows or,
// with `output_rows`, below from.rows.
struct Gather {
  Matrix from;
  const std::int32_t* rows = nullptr;  // null takes them in order
  float scale = 1;
  bool add_to_output = false;
  Matrix output;
  // Both or neither, and then without `rows` and with `add_to_output`. No output row may come
  // twice.
  const std::int32_t* output_rows = nullptr;
  const float* row_scales = nullptr;

  bool operator==(const Gather&) const = default;
};

// Normalises each run of `width` columns. The output may be the input.
struct Normalization {
  Matrix input;  // float32
  std::int64_t width = 0;
  Norm::Kind kind = Norm::Kind::layer;
  float epsilon = 0;
  const float* scale = nullptr;
  const float* bias = nullptr;
  Matrix output;

  bool operator==(const Normalization&) const = default;
};

// One layer's KV cache, in the back end's own layout.
struct KvCache {
  std::byte* data = nullptr;
  DType type = DType::float32;
  std::int64_t slots = 0;
  int heads = 0;
  int head_size = 0;

  bool operator==(const KvCache&) const = default;
};

// Consecutive queries that attend to the same keys.
struct QueryGroup {
  std::int32_t first_row = 0;
  std::int32_t rows = 0;
  std::int32_t first_position = 0;  // of the first query; the rest follow on
  std::int32_t first_key = 0;       // index into Attend::slots of the key at position 0
  std::int32_t keys = 0;

  // At most `max_rows` of its rows, from `row` on.
  QueryGroup part(int row, int max_rows) const {
    return {first_row + row, std::min(max_rows, rows - row), first_position + row, first_key, keys};
  }
  bool operator==(const QueryGroup&) const = default;
};

struct Attend {
  Matrix queries;  // float32, [tokens, heads · head_size]
  KvCache cache;
  const std::vector<QueryGroup>* groups = nullptr;  // on the host, unchanged until the work is done
  const std::int32_t* slots = nullptr;
  float scale = 1;
  bool causal = false;
  int window = 0;
  // Optional: float32, [heads, 2 · reach + 1], added to the score of a key at each distance from
  // -reach to reach. It is flat over its outer `flat_bias_margin` columns, and beyond them.
  Matrix distance_bias;
  Matrix output;  // [tokens, heads · head_size]

  bool operator==(const Attend&) const = default;
};

constexpr int flat_bias_margin = 16;
constexpr int largest_head_size = 512;
constexpr int max_heads_per_key = 192;

// Calls are queued in order on the device's compute queue.
class Kernels {
 public:
  virtual ~Kernels() = default;

  // The type of matmul inputs in a run of this type.
  virtual DType operand_type(DType type) const {
    return type == DType::bfloat16 ? type : DType::float32;
  }

  // Copies `host_rows` into `weights` from `first_row`, a multiple of tile_rows, before it returns.
  // `weights` has memory_layout.h's resident_bytes. May be called from several threads.
  virtual void pack_weights(const Matrix& host_rows, const Matrix& weights,
                            std::int64_t first_row) = 0;

  virtual void matmul(const Matmul& op) = 0;
  virtual void gather(const Gather& gather) = 0;
  virtual void normalize(const Normalization& normalization) = 0;
  // Rotates float32 [tokens, heads · head_size] in place. `cos_sin` is float32 [tokens, head_size]:
  // cosines, then sines.
  virtual void rope(const Matrix& heads, const Matrix& cos_sin) = 0;
  // `keys_and_values` is float32 [tokens, 2 · heads · head_size], all keys first.
  virtual void store_kv(const Matrix& keys_and_values, const std::int32_t* slots,
                        const KvCache& cache) = 0;
  virtual void attend(const Attend& attend) = 0;
};

}  // namespace spillway
