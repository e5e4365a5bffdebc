#include <algorithm>
#include <cmath>

#include "backends/cuda/dialect.cuh"
#include "backends/cuda/fused.h"

namespace spillway::fused {
namespace {

using Index = std::int64_t;

constexpr int lanes = 32;
constexpr int warps = 8;
constexpr int threads = warps * lanes;

__device__ float& at(const Matrix& floats, Index row, Index column) {
  return reinterpret_cast<float*>(floats.data)[row * floats.stride + column];
}

__device__ float load(const Matrix& matrix, Index row, Index column) {
  const Index index = row * matrix.stride + column;
  if (matrix.type == DType::bfloat16) return reinterpret_cast<Bfloat16*>(matrix.data)[index];
  if (matrix.type == DType::float16) return reinterpret_cast<Float16*>(matrix.data)[index];
  return at(matrix, row, column);
}

__device__ void store(const Matrix& matrix, Index row, Index column, float value) {
  const Index index = row * matrix.stride + column;
  if (matrix.type == DType::bfloat16) {
    reinterpret_cast<Bfloat16*>(matrix.data)[index] = Bfloat16(value);
  } else if (matrix.type == DType::float16) {
    reinterpret_cast<Float16*>(matrix.data)[index] = Float16(value);
  } else {
    at(matrix, row, column) = value;
  }
}

__device__ float warp_sum(float value) {
  for (int bits = lanes / 2; bits > 0; bits /= 2) value += from_lane(value, bits);
  return value;
}

__device__ float block_sum(float value) {
  __shared__ float sums[warps];
  value = warp_sum(value);
  if (threadIdx.x % lanes == 0) sums[threadIdx.x / lanes] = value;
  __syncthreads();
  float total = 0;
  for (const float sum : sums) total += sum;
  __syncthreads();  // before the next call writes
  return total;
}

// An elementwise kernel gives each block a stretch of one row.
struct Place {
  Index row;
  int column;  // may lie past the end
};

Index blocks_for(Index rows, Index columns) { return rows * divide_up(columns, threads); }

__device__ Place own_place(Index columns) {
  const auto stretches = static_cast<unsigned>((columns + threads - 1) / threads);
  return {blockIdx.x / stretches, static_cast<int>(blockIdx.x % stretches * threads + threadIdx.x)};
}

__device__ float activate(Activation activation, float x) {
  switch (activation) {
    case Activation::none:
      break;
    case Activation::relu:
      return x < 0 ? 0 : x;  // keeps NaN
    case Activation::gelu:
      return 0.5F * x * (1 + erff(x * 0.70710678F));
    case Activation::gelu_tanh:
      return 0.5F * x * (1 + tanhf(0.79788456F * (x + 0.044715F * x * x * x)));
    case Activation::silu:
      return x / (1 + expf(-x));
  }
  return x;
}

__global__ void complete_kernel(Matmul op, const float* sums) {
  const Matrix& output = op.output;
  const auto [row, column] = own_place(output.columns);
  if (column >= output.columns) return;
  float x = sums[row * output.columns + column];
  if (op.bias) x += op.bias[column];
  x = activate(op.activation, x);
  if (op.gate.data) x *= at(op.gate, row, column);
  if (op.add_to_output) x += load(output, row, column);
  store(output, row, column, x);
}

// One block for each run of `width` columns. A thread writes only the columns that it read.
__global__ void normalize_kernel(Normalization norm) {
  const auto runs = static_cast<unsigned>(norm.input.columns / norm.width);
  const Index row = blockIdx.x / runs;
  const Index first = blockIdx.x % runs * norm.width;
  const float* x = &at(norm.input, row, first);
  const auto width = static_cast<float>(norm.width);
  float mean = 0;
  if (norm.kind == Norm::Kind::layer) {
    for (int i = threadIdx.x; i < norm.width; i += threads) mean += x[i];
    mean = block_sum(mean) / width;
  }
  float squares = 0;
  for (int i = threadIdx.x; i < norm.width; i += threads) squares += (x[i] - mean) * (x[i] - mean);
  const float factor = 1 / sqrtf(block_sum(squares) / width + norm.epsilon);
  for (int i = threadIdx.x; i < norm.width; i += threads) {
    const float y = (x[i] - mean) * factor * norm.scale[i];
    store(norm.output, row, first + i, norm.bias ? y + norm.bias[i] : y);
  }
}

// One thread for each pair of elements that rotates together.
__global__ void rope_kernel(Matrix heads, Matrix cos_sin) {
  const auto [row, pair] = own_place(heads.columns / 2);
  if (pair >= heads.columns / 2) return;
  const int half = static_cast<int>(cos_sin.columns) / 2;
  const int i = pair % half;
  float* head = &at(heads, row, 2 * (pair - i));
  const float cosine = at(cos_sin, row, i);
  const float sine = at(cos_sin, row, half + i);
  const float x = head[i];
  const float y = head[half + i];
  head[i] = x * cosine - y * sine;
  head[half + i] = y * cosine + x * sine;
}

__global__ void store_kv_kernel(Matrix fresh, const std::int32_t* slots, Matrix cache) {
  const auto [row, column] = own_place(fresh.columns);
  if (column < fresh.columns) store(cache, slots[row], column, at(fresh, row, column));
}

// An online softmax: a weighted sum of values, built key by key. A lane holds every 32nd element.
template <int per_lane>
struct RunningSum {
  float best;    // the max score so far
  float weight;  // the total, relative to the best key's
  float values[per_lane];
};

// Each warp reads this many keys before it uses any, to keep the memory busy.
constexpr int keys_at_once = 4;
// The blocks that share one query head's keys. More would only lengthen the merge.
constexpr int max_parts = 16;

// One of `shares` shares of the keys of one query head, for one warp.
template <typename Number, int per_lane>
__device__ RunningSum<per_lane> sum_share(const Attend& attend, const Query& query, int head,
                                          int heads, int share, int shares) {
  const int lane = threadIdx.x % lanes;
  const int size = attend.cache.head_size;
  const Index key_columns = Index{attend.cache.heads} * size;
  const Number* cached = reinterpret_cast<const Number*>(attend.cache.data) +
                         head / (heads / attend.cache.heads) * size;
  float own[per_lane];
  for (int i = 0; i < per_lane; ++i) {
    const int column = i * lanes + lane;
    own[i] = column < size ? at(attend.queries, query.row, head * size + column) : 0;
  }

  RunningSum<per_lane> sum{-INFINITY, 0, {}};
  for (int first = query.begin + share * keys_at_once; first < query.end;
       first += shares * keys_at_once) {
    float dots[keys_at_once] = {};
    float values[keys_at_once][per_lane] = {};
#pragma unroll
    for (int k = 0; k < keys_at_once; ++k) {
      const int position = first + k < query.end ? first + k : first;
      const Number* key = cached + attend.slots[query.first_key + position] * 2 * key_columns;
#pragma unroll
      for (int i = 0; i < per_lane; ++i) {
        const int column = i * lanes + lane;
        if (column >= size) continue;
        dots[k] += own[i] * static_cast<float>(key[column]);
        values[k][i] = static_cast<float>(key[key_columns + column]);
      }
    }
#pragma unroll
    for (int k = 0; k < keys_at_once; ++k) {
      if (first + k >= query.end) continue;  // on every lane alike
      float score = warp_sum(dots[k]) * attend.scale;
      if (attend.distance_bias.data) {
        const int reach = static_cast<int>(attend.distance_bias.columns) / 2;
        const int distance = first + k - query.position;
        const int within = distance < -reach ? -reach : distance > reach ? reach : distance;
        score += at(attend.distance_bias, head, reach + within);
      }
      const float best = fmaxf(sum.best, score);
      const float fade = expf(sum.best - best);
      const float weight = expf(score - best);
      sum.best = best;
      sum.weight = sum.weight * fade + weight;
      for (int i = 0; i < per_lane; ++i)
        sum.values[i] = sum.values[i] * fade + weight * values[k][i];
    }
  }
  return sum;
}

// One column of `count` sums, as if their keys had been summed together.
struct Merged {
  float best;
  float weight;
  float value;
};

__device__ Merged merge(const PartialSum* sums, int count, int column) {
  Merged all{-INFINITY, 0, 0};
  for (int i = 0; i < count; ++i) all.best = fmaxf(all.best, sums[i].best);
  for (int i = 0; i < count; ++i) {
    if (sums[i].weight == 0) continue;  // it had no keys
    const float fade = expf(sums[i].best - all.best);
    all.weight += fade * sums[i].weight;
    all.value += fade * sums[i].values[column];
  }
  return all;
}

// `parts` blocks for each head of each query. Blocks that share keys, as grouped heads and the
// beams of one source do, are neighbours, and so meet them in the GPU's cache.
template <typename Number, int per_lane>
__global__ void attend_kernel(Attend attend, const Query* queries, int heads, int parts,
                              PartialSum* of_blocks) {
  __shared__ PartialSum of_warps[warps];
  const Query query = queries[blockIdx.x / parts / heads];
  const int head = blockIdx.x / parts % heads;
  const int warp = threadIdx.x / lanes;
  const int lane = threadIdx.x % lanes;

  const RunningSum<per_lane> own = sum_share<Number, per_lane>(
      attend, query, head, heads, blockIdx.x % parts * warps + warp, parts * warps);
  if (lane == 0) {
    of_warps[warp].best = own.best;
    of_warps[warp].weight = own.weight;
  }
  for (int i = 0; i < per_lane; ++i) of_warps[warp].values[i * lanes + lane] = own.values[i];
  __syncthreads();

  const int column = threadIdx.x;
  if (column >= attend.cache.head_size) return;
  const Merged sum = merge(of_warps, warps, column);
  if (parts == 1) {
    store(attend.output, query.row, head * attend.cache.head_size + column, sum.value / sum.weight);
    return;
  }
  if (column == 0) {
    of_blocks[blockIdx.x].best = sum.best;
    of_blocks[blockIdx.x].weight = sum.weight;
  }
  of_blocks[blockIdx.x].values[column] = sum.value;
}

// One block for each head of each query.
__global__ void merge_kernel(Attend attend, const Query* queries, int heads, int parts,
                             const PartialSum* of_blocks) {
  const int column = threadIdx.x;
  if (column >= attend.cache.head_size) return;
  const Merged sum = merge(of_blocks + blockIdx.x * parts, parts, column);
  store(attend.output, queries[blockIdx.x / heads].row,
        blockIdx.x % heads * attend.cache.head_size + column, sum.value / sum.weight);
}

template <typename Number>
auto attend_kernel_for(int head_size) {
  static_assert(largest_head_size <= threads && largest_head_size <= 8 * lanes);
  return head_size <= 4 * lanes ? attend_kernel<Number, 4> : attend_kernel<Number, 8>;
}

}  // namespace

void complete(const Matmul& op, const float* sums) {
  launch(complete_kernel, blocks_for(op.output.rows, op.output.columns), threads, op, sums);
}

void normalize(const Normalization& normalization) {
  const Matrix& input = normalization.input;
  launch(normalize_kernel, input.rows * (input.columns / normalization.width), threads,
         normalization);
}

void rope(const Matrix& heads, const Matrix& cos_sin) {
  launch(rope_kernel, blocks_for(heads.rows, heads.columns / 2), threads, heads, cos_sin);
}

void store_kv(const Matrix& keys_and_values, const std::int32_t* slots, const KvCache& cache) {
  launch(store_kv_kernel, blocks_for(keys_and_values.rows, keys_and_values.columns), threads,
         keys_and_values, slots,
         Matrix{cache.data, cache.type, cache.slots, keys_and_values.columns});
}

void attend(const Attend& attend, const Query* queries, std::int64_t count, Scratch scratch) {
  if (count == 0) return;
  const DType type = attend.cache.type;
  const int size = attend.cache.head_size;
  const int heads = static_cast<int>(attend.queries.columns / size);
  const auto parts =
      static_cast<int>(std::clamp<Index>(scratch.count / (count * heads), 1, max_parts));
  launch(type == DType::bfloat16  ? attend_kernel_for<Bfloat16>(size)
         : type == DType::float16 ? attend_kernel_for<Float16>(size)
                                  : attend_kernel_for<float>(size),
         count * heads * parts, threads, attend, queries, heads, parts, scratch.sums);
  if (parts > 1)
    launch(merge_kernel, count * heads, threads, attend, queries, heads, parts, scratch.sums);
}

}  // namespace spillway::fused
