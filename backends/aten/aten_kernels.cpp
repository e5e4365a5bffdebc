#include "backends/aten/aten_kernels.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/silu.h>

#include <algorithm>
#include <limits>

#include "backends/aten/tensors.h"

namespace spillway {
namespace {

at::Tensor activate(Activation activation, const at::Tensor& x) {
  switch (activation) {
    case Activation::none:
      break;
    case Activation::relu:
      return x.relu();
    case Activation::gelu:
      return at::gelu(x);
    case Activation::gelu_tanh:
      return at::gelu(x, "tanh");
    case Activation::silu:
      return at::silu(x);
  }
  return x;
}

// Dequantises some rows of `matrix`; model/quantization.h has the layout. On a GPU, no intermediate
// is wider than a byte.
at::Tensor dequantize(const at::Tensor& rows, const Matrix& matrix, DType type) {
  const BlockFormat format = block_format(matrix.quantization);
  const at::Tensor blocks = rows.unflatten(1, {-1, format.bytes()});
  const at::Tensor scales =
      blocks.slice(2, 0, 4).contiguous().view(format.groups == 1 ? at::kFloat : at::kBFloat16);
  at::Tensor codes = blocks.slice(2, 4).unsqueeze(2);  // [rows, blocks, groups, group size]
  if (format.groups == 2) codes = at::cat({codes.bitwise_and(15), codes.bitwise_right_shift(4)}, 2);
  at::Tensor numbers = at::empty(codes.sizes(), codes.options().dtype(scalar_type(type)));
  // Bytes wrap, so the difference reads as a signed one.
  at::mul_out(numbers, (codes - format.zero).view(at::kChar), scales.to(at::kFloat).unsqueeze(3));
  return numbers.flatten(1).slice(1, 0, matrix.columns);
}

at::Tensor side_by_side(const std::vector<at::Tensor>& parts) {
  return parts.size() == 1 ? parts.front() : at::cat(parts, 1);
}

void deliver(const at::Tensor& result, const at::Tensor& output, bool add) {
  add ? output.add_(result) : output.copy_(result);
}

}  // namespace

at::Tensor AtenKernels::view(const Matrix& matrix) const {
  if (matrix.precision().quantized()) {
    return view_on(device_, matrix.data, at::kByte, {matrix.rows, matrix.row_bytes()},
                   {matrix.stride_bytes(), 1});
  }
  return view_on(device_, matrix.data, scalar_type(matrix.type), {matrix.rows, matrix.columns},
                 {matrix.stride, 1});
}

at::Tensor AtenKernels::view(const float* values, std::int64_t count) const {
  return view_on(device_, values, at::kFloat, {count}, {1});
}

at::Tensor AtenKernels::view(const std::int32_t* indices, std::int64_t count) const {
  return view_on(device_, indices, at::kInt, {count}, {1});
}

at::Tensor AtenKernels::view(const KvCache& cache) const {
  return view(Matrix{cache.data, cache.type, cache.slots, 2L * cache.heads * cache.head_size})
      .view({cache.slots, 2, cache.heads, cache.head_size});
}

void AtenKernels::pack_weights(const Matrix& host_rows, const Matrix& weights,
                               std::int64_t first_row) {
  view(weights.row_range(first_row, host_rows.rows)).copy_(AtenKernels(at::kCPU).view(host_rows));
}

at::Tensor AtenKernels::sum_products(const at::Tensor& input, const at::Tensor& weights) const {
  const at::Tensor wide_input = input.to(at::kFloat);
  std::vector<at::Tensor> parts;
  for (const at::Tensor& rows : weights.split(divide_up(chunk_ / 4, weights.size(1)))) {
    parts.push_back(wide_input.mm(rows.to(at::kFloat).t()));
  }
  return side_by_side(parts);
}

// Quantised weights are converted back to the run's type, a chunk at a time.
at::Tensor AtenKernels::weigh(const at::Tensor& input, const Matrix& weights) const {
  if (!weights.precision().quantized()) return sum_products(input, view(weights));
  std::vector<at::Tensor> parts;
  for (const at::Tensor& rows : view(weights).split(divide_up(chunk_, weights.columns))) {
    parts.push_back(sum_products(input, dequantize(rows, weights, weights.type)));
  }
  return side_by_side(parts);
}

void AtenKernels::matmul(const Matmul& op) {
  const std::int64_t columns =
      std::max(op.output.columns, converts_input(op.weights.type) ? op.input.columns : 0);
  in_chunks(op.input.rows, columns, [&](std::int64_t first, std::int64_t count) {
    Matmul part = op;
    part.input = op.input.row_range(first, count);
    part.output = op.output.row_range(first, count);
    if (part.gate.data) part.gate = op.gate.row_range(first, count);
    complete(part, weigh(view(part.input), part.weights));
  });
}

void AtenKernels::complete(const Matmul& op, const at::Tensor& sums) {
  if (op.bias) sums.add_(view(op.bias, op.output.columns));
  const at::Tensor x = activate(op.activation, sums);
  if (op.gate.data) x.mul_(view(op.gate));
  deliver(x, view(op.output), op.add_to_output);
}

void AtenKernels::gather(const Gather& gather) {
  at::Tensor rows = view(gather.from);
  if (gather.rows) rows = rows.index_select(0, view(gather.rows, gather.output.rows));
  if (gather.from.precision().quantized()) rows = dequantize(rows, gather.from, DType::float32);
  if (gather.scale != 1) rows = rows.to(at::kFloat) * gather.scale;
  if (!gather.output_rows) return deliver(rows, view(gather.output), gather.add_to_output);
  const at::Tensor scales = view(gather.row_scales, gather.from.rows).unsqueeze(1);
  view(gather.output).index_add_(0, view(gather.output_rows, gather.from.rows), rows * scales);
}

void AtenKernels::normalize(const Normalization& normalization) {
  const std::int64_t width = normalization.width;
  at::Tensor x = view(normalization.input).unflatten(1, {-1, width});
  if (normalization.kind == Norm::Kind::layer) x = x - x.mean(-1, true);
  x = x * (x.square().mean(-1, true) + normalization.epsilon).rsqrt();
  x *= view(normalization.scale, width);
  if (normalization.bias) x += view(normalization.bias, width);
  view(normalization.output).copy_(x.flatten(1));
}

void AtenKernels::rope(const Matrix& heads, const Matrix& cos_sin) {
  const at::Tensor all = view(heads).unflatten(1, {-1, cos_sin.columns});
  const auto xy = all.chunk(2, -1);
  const auto turn = view(cos_sin).unsqueeze(1).chunk(2, -1);
  all.copy_(at::cat({xy[0] * turn[0] - xy[1] * turn[1], xy[1] * turn[0] + xy[0] * turn[1]}, -1));
}

void AtenKernels::store_kv(const Matrix& keys_and_values, const std::int32_t* slots,
                           const KvCache& cache) {
  view(cache).flatten(1).index_copy_(0, view(slots, keys_and_values.rows).to(at::kLong),
                                     view(keys_and_values).to(scalar_type(cache.type)));
}

void AtenKernels::attend(const Attend& attend) {
  const std::int64_t heads = attend.queries.columns / attend.cache.head_size;
  for (const QueryGroup& group : *attend.groups) {
    const int max_rows = static_cast<int>(divide_up(chunk_, heads * group.keys));
    for (int row = 0; row < group.rows; row += max_rows) {
      attend_group(attend, group.part(row, max_rows));
    }
  }
}

void AtenKernels::attend_group(const Attend& attend, const QueryGroup& group) const {
  const KvCache& cache = attend.cache;
  // [key and value, KV heads, 1, keys, head_size]
  const at::Tensor cached = view(cache)
                                .index_select(0, view(attend.slots + group.first_key, group.keys))
                                .to(at::kFloat)
                                .permute({1, 2, 0, 3})
                                .unsqueeze(2);
  // [KV heads, query heads per KV head, rows, head_size]
  const auto by_head = [&](const Matrix& matrix) {
    return view(matrix.row_range(group.first_row, group.rows))
        .unflatten(1, {cache.heads, -1, cache.head_size})
        .permute({1, 2, 0, 3});
  };
  at::Tensor scores = by_head(attend.queries).matmul(cached[0].mT()) * attend.scale;

  const auto whole = at::TensorOptions(at::kLong).device(device_);
  const at::Tensor positions = at::arange(group.rows, whole) + group.first_position;
  const at::Tensor distance = at::arange(group.keys, whole) - positions.unsqueeze(1);
  if (attend.distance_bias.data) {
    const std::int64_t reach = attend.distance_bias.columns / 2;
    scores += view(attend.distance_bias)
                  .index_select(1, distance.clamp(-reach, reach).flatten() + reach)
                  .view(scores.sizes());
  }
  constexpr float hidden = -std::numeric_limits<float>::infinity();
  if (attend.causal) scores.masked_fill_(distance > 0, hidden);
  if (attend.window) scores.masked_fill_(distance <= -attend.window, hidden);
  by_head(attend.output).copy_(scores.softmax(-1).matmul(cached[1]));
}

}  // namespace spillway
