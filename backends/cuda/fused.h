#pragma once

#include <cstdint>

#include "backends/kernels.h"

// The hand-written kernels, launched on the current GPU and ATen's stream.
namespace spillway::fused {

constexpr int largest_head_size = 256;

// One query, and the keys that it sees.
struct Query {
  std::int32_t row;
  std::int32_t position;
  std::int32_t first_key;  // index into Attend::slots of the key at position 0
  std::int32_t begin;      // positions [begin, end), which is not empty
  std::int32_t end;
};

// A softmax-weighted sum of the values of some keys.
struct PartialSum {
  float best;    // the max score
  float weight;  // the total, relative to the best key's
  float values[largest_head_size];
};

// On the device: one sum for each block that it takes to keep the GPU busy.
struct Scratch {
  PartialSum* sums;
  std::int64_t count;
};

// `sums` is [rows, outputs], without gaps.
void complete(const Matmul& op, const float* sums);
void normalize(const Normalization& normalization);
void rope(const Matrix& heads, const Matrix& cos_sin);
void store_kv(const Matrix& keys_and_values, const std::int32_t* slots, const KvCache& cache);
// Paged attention that reads the KV cache in place. `queries`, on the device, replaces the groups
// and masks. If there are too few to fill the GPU, their keys are split and a second launch merges.
void attend(const Attend& attend, const Query* queries, std::int64_t count, Scratch scratch);

}  // namespace spillway::fused
