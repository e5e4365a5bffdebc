#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backends/kernels.h"

// A launch costs more than a short sequence's attention, so a GPU batches many query groups.
namespace spillway {

struct BatchRules {
  bool packed = false;  // end to end, as flash attention takes them; otherwise padded to one size
  bool causal = false;
  int heads = 0;
  int key_columns = 0;    // per KV cache slot
  int query_columns = 0;  // per row
  // Max elements in a batch's queries, keys or scores. Only a batch of one group may exceed it.
  std::int64_t room = 0;

  bool operator==(const BatchRules&) const = default;
};

// Padding repeats a group's last row or key, so nothing of one request reaches another.
struct AttentionBatch {
  int groups = 0;
  int max_rows = 0;  // of any group
  int max_keys = 0;
  std::vector<std::int32_t> rows;        // of the queries and the output
  std::vector<std::int32_t> positions;   // of each of `rows`
  std::vector<std::int32_t> keys;        // indices into Attend::slots
  std::vector<std::int32_t> row_starts;  // prefix sums of the groups' rows: [groups + 1], from 0
  std::vector<std::int32_t> key_starts;
};

// Under `causal`, the last row of each group in a batch is at the position of its last key.
std::vector<AttentionBatch> batch_groups(std::span<const QueryGroup> groups,
                                         const BatchRules& rules);

}  // namespace spillway
