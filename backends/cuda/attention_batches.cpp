#include "backends/cuda/attention_batches.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

namespace spillway {
namespace {

// CUDA's limit on a grid's second dimension, along which flash attention lays the groups.
constexpr std::size_t max_groups = 65535;

// Adds groups to a batch while it stays within BatchRules::room.
class Filler {
 public:
  explicit Filler(const BatchRules& rules) : rules_(rules) {}

  bool has_room_for(const QueryGroup& group) const {
    if (groups_.empty()) return true;
    const std::int64_t count = std::ssize(groups_) + 1;
    const std::int64_t max_keys = std::max(max_keys_, group.keys);
    const auto rows = rules_.packed ? rows_ + group.rows : count * std::max(max_rows_, group.rows);
    const auto keys = rules_.packed ? keys_ + group.keys : count * max_keys;
    const auto scores = rules_.packed ? 0 : rows * rules_.heads * max_keys;
    return groups_.size() < max_groups &&
           std::max({rows * rules_.query_columns, keys * rules_.key_columns, scores}) <=
               rules_.room;
  }

  void add(const QueryGroup& group) {
    groups_.push_back(group);
    rows_ += group.rows;
    keys_ += group.keys;
    max_rows_ = std::max(max_rows_, group.rows);
    max_keys_ = std::max(max_keys_, group.keys);
  }

  AttentionBatch batch() const {
    AttentionBatch batch{static_cast<int>(groups_.size()), max_rows_, max_keys_};
    batch.row_starts = batch.key_starts = {0};
    for (const QueryGroup& group : groups_) {
      append(batch.rows, group.first_row, group.rows, max_rows_);
      append(batch.positions, group.first_position, group.rows, max_rows_);
      append(batch.keys, group.first_key, group.keys, max_keys_);
      batch.row_starts.push_back(batch.row_starts.back() + group.rows);
      batch.key_starts.push_back(batch.key_starts.back() + group.keys);
    }
    return batch;
  }

 private:
  void append(std::vector<std::int32_t>& to, int first, int count, int padded) const {
    for (int i = 0; i < (rules_.packed ? count : padded); ++i) {
      to.push_back(first + std::min(i, count - 1));
    }
  }

  BatchRules rules_;
  std::vector<QueryGroup> groups_;
  std::int64_t rows_ = 0;
  std::int64_t keys_ = 0;
  int max_rows_ = 0;
  int max_keys_ = 0;
};

// Groups of one class are within a factor of two in rows and in keys, unless they are small.
std::pair<unsigned, unsigned> size_class(const QueryGroup& group) {
  return {std::bit_ceil<unsigned>(group.rows), std::bit_ceil<unsigned>(std::max(group.keys, 32))};
}

}  // namespace

std::vector<AttentionBatch> batch_groups(std::span<const QueryGroup> groups,
                                         const BatchRules& rules) {
  std::map<std::pair<unsigned, unsigned>, std::vector<QueryGroup>> classes;
  for (const QueryGroup& group : groups) {
    const std::int64_t row_scores = rules.packed ? 0 : std::int64_t{rules.heads} * group.keys;
    const auto maximum = static_cast<int>(std::max<std::int64_t>(
        1, rules.room / std::max<std::int64_t>(rules.query_columns, row_scores)));
    for (int row = 0; row < group.rows; row += maximum) {
      QueryGroup part = group.part(row, maximum);
      if (rules.causal) part.keys = part.first_position + part.rows;
      classes[rules.packed ? std::pair(0U, 0U) : size_class(part)].push_back(part);
    }
  }

  std::vector<AttentionBatch> batches;
  for (const auto& [size, members] : classes) {
    Filler filler(rules);
    for (const QueryGroup& group : members) {
      if (!filler.has_room_for(group)) {
        batches.push_back(std::exchange(filler, Filler(rules)).batch());
      }
      filler.add(group);
    }
    batches.push_back(filler.batch());
  }
  return batches;
}

}  // namespace spillway
