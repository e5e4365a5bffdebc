#include "backends/cuda/batched_kernels.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/div.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/rms_norm.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/aten/tensors.h"

namespace spillway {
namespace {

// Scales each row to the top of float16's range and its sums back, so that activations beyond that
// range, as T5 has, do not overflow.
at::Tensor sum_in_float16(const at::Tensor& input, const at::Tensor& weights) {
  const at::Tensor scales = at::linalg_vector_norm(input, INFINITY, 1, /*keepdim=*/true)
                                .mul_(0x1p-15)
                                .clamp_min_(std::numeric_limits<float>::min());
  at::Tensor narrow = at::empty(input.sizes(), weights.options());
  return at::mm(at::div_out(narrow, input, scales), weights.t(), at::kFloat).mul_(scales);
}

}  // namespace

void BatchedKernels::matmul(const Matmul& op) {
  const bool only_sums = !op.bias && op.activation == Activation::none && !op.gate.data &&
                         !op.add_to_output && op.output.type == DType::float32;
  if (!only_sums || !ampere_ || op.weights.type != DType::bfloat16 ||
      op.weights.precision().quantized()) {
    return AtenKernels::matmul(op);
  }
  // Without a temporary there is no need for chunks, each of which would read the whole LM head.
  at::Tensor output = view(op.output);
  at::mm_out(output, view(op.input), view(op.weights).t(), at::kFloat);
}

at::Tensor BatchedKernels::sum_products(const at::Tensor& input, const at::Tensor& weights) const {
  if (weights.scalar_type() == at::kFloat) return input.mm(weights.t());
  if (weights.scalar_type() == at::kHalf) return sum_in_float16(input, weights);
  return ampere_ ? at::mm(input, weights.t(), at::kFloat)
                 : AtenKernels::sum_products(input, weights);
}

bool BatchedKernels::converts_input(DType weights) const {
  return weights == DType::bfloat16 ? !ampere_ : AtenKernels::converts_input(weights);
}

void BatchedKernels::gather(const Gather& gather) {
  if (gather.output_rows) return AtenKernels::gather(gather);
  in_chunks(gather.output.rows, gather.output.columns, [&](std::int64_t first, std::int64_t count) {
    Gather part = gather;
    part.output = gather.output.row_range(first, count);
    if (gather.rows) {
      part.rows += first;
    } else {
      part.from = gather.from.row_range(first, count);
    }
    AtenKernels::gather(part);
  });
}

void BatchedKernels::normalize(const Normalization& normalization) {
  const bool rms = normalization.kind == Norm::Kind::rms;
  if (rms && normalization.bias) return AtenKernels::normalize(normalization);
  const Matrix& input = normalization.input;
  const std::int64_t width = normalization.width;
  const at::Tensor scale = view(normalization.scale, width);
  std::optional<at::Tensor> bias;
  if (normalization.bias) bias = view(normalization.bias, width);
  in_chunks(input.rows, input.columns, [&](std::int64_t first, std::int64_t count) {
    const at::Tensor x = view(input.row_range(first, count)).reshape({-1, width});
    const at::Tensor y = rms ? at::rms_norm(x, {width}, scale, normalization.epsilon)
                             : at::layer_norm(x, {width}, scale, bias, normalization.epsilon);
    view(normalization.output.row_range(first, count)).copy_(y.reshape({count, -1}));
  });
}

void BatchedKernels::rope(const Matrix& heads, const Matrix& cos_sin) {
  in_chunks(heads.rows, heads.columns, [&](std::int64_t first, std::int64_t count) {
    AtenKernels::rope(heads.row_range(first, count), cos_sin.row_range(first, count));
  });
}

void BatchedKernels::store_kv(const Matrix& keys_and_values, const std::int32_t* slots,
                              const KvCache& cache) {
  in_chunks(keys_and_values.rows, keys_and_values.columns,
            [&](std::int64_t first, std::int64_t count) {
              AtenKernels::store_kv(keys_and_values.row_range(first, count), slots + first, cache);
            });
}

void BatchedKernels::attend(const Attend& attend) {
  const KvCache& cache = attend.cache;
  const int columns = static_cast<int>(attend.queries.columns);
  const BatchRules rules{.packed = ampere_ && cache.type != DType::float32 &&
                                   cache.head_size % 8 == 0 && cache.head_size <= 256 &&
                                   !attend.distance_bias.data && (attend.causal || !attend.window),
                         .causal = attend.causal,
                         .heads = columns / cache.head_size,
                         .key_columns = 2 * cache.heads * cache.head_size,
                         .query_columns = columns,
                         .room = piece()};
  const std::vector<Batch>& batches =
      batches_.find({rules, *attend.groups}, [&] { return make_batches(*attend.groups, rules); });

  std::int64_t slot_count = 0;
  for (const QueryGroup& group : *attend.groups) {
    slot_count = std::max<std::int64_t>(slot_count, group.first_key + group.keys);
  }
  const at::Tensor queries = view(attend.queries).unflatten(1, {-1, cache.head_size});
  const at::Tensor output = view(attend.output).unflatten(1, {-1, cache.head_size});
  const std::int64_t sharing = rules.heads / cache.heads;
  for (const Batch& batch : batches) {
    const at::Tensor slots = view(attend.slots, slot_count).index_select(0, batch.keys);
    // The keys of one long sequence may be too many to gather for all heads at once.
    const std::int64_t head_numbers = 2 * slots.size(0) * cache.head_size;
    in_chunks(cache.heads, head_numbers, [&](std::int64_t first, std::int64_t count) {
      const auto of_these_heads = [&](const at::Tensor& all) {
        return all.narrow(1, first * sharing, count * sharing);
      };
      const Heads heads{first * sharing, of_these_heads(queries).index_select(0, batch.rows),
                        view(cache).narrow(2, first, count).index_select(0, slots)};
      const at::Tensor result =
          rules.packed ? attend_packed(attend, batch, heads) : attend_padded(attend, batch, heads);
      of_these_heads(output).index_copy_(0, batch.rows, result.to(output.scalar_type()));
    });
  }
}

at::Tensor BatchedKernels::attend_packed(const Attend& attend, const Batch& batch,
                                         const Heads& heads) {
  std::optional<std::int64_t> keys_before;
  std::optional<std::int64_t> keys_after;
  if (attend.window) {
    keys_before = attend.window - 1;
    keys_after = 0;
  }
  // Told of single rows, flash attention turns grouped heads into rows, on a path that PyTorch's
  // own callers seldom take. The count is only a bound.
  const int max_rows = std::max(batch.max_rows, 2);
  return std::get<0>(at::_flash_attention_forward(
      heads.queries.to(heads.cached.scalar_type()), heads.cached.select(1, 0),
      heads.cached.select(1, 1), batch.row_starts, batch.key_starts, max_rows, batch.max_keys,
      /*dropout_p=*/0, attend.causal, /*return_debug_mask=*/false, attend.scale, keys_before,
      keys_after));
}

at::Tensor BatchedKernels::attend_padded(const Attend& attend, const Batch& batch,
                                         const Heads& heads) const {
  const std::int64_t groups = batch.groups;
  const std::int64_t rows = batch.max_rows;
  const std::int64_t keys = batch.max_keys;
  const std::int64_t query_heads = heads.queries.size(1);
  const std::int64_t cached_heads = heads.cached.size(2);
  const std::int64_t size = attend.cache.head_size;
  // [key and value, groups, KV heads, keys, size]
  const at::Tensor cached =
      heads.cached.view({groups, keys, 2, cached_heads, size})
          .permute({2, 0, 3, 1, 4})
          .to(at::kFloat, /*non_blocking=*/false, /*copy=*/true, at::MemoryFormat::Contiguous);
  // Query heads that share a KV head are folded into its rows.
  const at::Tensor scores = heads.queries.view({groups, rows, query_heads, size})
                                .transpose(1, 2)
                                .reshape({groups, cached_heads, -1, size})
                                .matmul(cached[0].mT())
                                .view({groups, query_heads, rows, keys})
                                .mul_(attend.scale);

  const at::Tensor key = at::arange(keys, batch.positions.options());
  const at::Tensor distance = key - batch.positions.view({groups, 1, rows, 1});
  if (attend.distance_bias.data) {
    const std::int64_t reach = attend.distance_bias.columns / 2;
    scores.add_(view(attend.distance_bias.row_range(heads.first, query_heads))
                    .index_select(1, distance.clamp(-reach, reach).flatten() + reach)
                    .view({query_heads, groups, rows, keys})
                    .transpose(0, 1));
  }
  constexpr float hidden = -std::numeric_limits<float>::infinity();
  scores.masked_fill_(
      attend.causal ? distance > 0 : key >= batch.key_starts.diff().view({groups, 1, 1, 1}),
      hidden);
  if (attend.window) scores.masked_fill_(distance <= -attend.window, hidden);
  return scores.softmax(-1)
      .view({groups, cached_heads, -1, keys})
      .matmul(cached[1])
      .view({groups, query_heads, rows, size})
      .transpose(1, 2)
      .flatten(0, 1);
}

std::vector<BatchedKernels::Batch> BatchedKernels::make_batches(std::span<const QueryGroup> groups,
                                                                const BatchRules& rules) const {
  const auto table = [&](const std::vector<std::int32_t>& values) {
    return to_device(device(), values);
  };
  std::vector<Batch> batches;
  for (const AttentionBatch& batch : batch_groups(groups, rules)) {
    batches.push_back({batch.groups, batch.max_rows, batch.max_keys,
                       table(batch.rows).to(at::kLong), table(batch.positions), table(batch.keys),
                       table(batch.row_starts), table(batch.key_starts)});
  }
  return batches;
}

}  // namespace spillway
