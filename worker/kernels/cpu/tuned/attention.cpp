#include "worker/kernels/cpu/tuned/tuned_kernels.h"

// Attention as two products a block of keys, with a running softmax. Blocks start at multiples of
// `block_keys` and hidden keys add exact zeros, so a query's result is the same to the bit whether
// it comes alone or in a chunk of its prompt.
namespace spillway::SPILLWAY_SET {
namespace {

constexpr int block_keys = 256;
constexpr int most_queries = 192;  // that share the packing of a block

// The cache is [slots / run, heads, run, key and value, head_size]: a head's keys for consecutive
// slots lie together, and a cache that is mostly empty touches few pages.
std::byte* key_in(const Cache& cache, std::int64_t slot, int head) {
  constexpr std::int64_t run = 16;
  const std::int64_t start = slot & -run;
  const std::int64_t row = start * cache.heads + head * std::min(run, cache.slots - start);
  return cache.data + (row + slot - start) * 2 * cache.head_size * size_of(cache.type);
}

// Some tokens of one group against one head of the cache. A query is one token's head; those that
// share the cached head are adjacent.
class HeadAttention {
 public:
  HeadAttention(const Attend& attend, const QueryGroup& group, int head, std::byte* scratch)
      : attend_(attend),
        group_(group),
        head_(head),
        head_size_(attend.cache.head_size),
        sharing_(attend.queries.columns / head_size_ / attend.cache.heads),
        queries_(group.rows * sharing_),
        type_(attend.cache.type),
        operand_(attend.output.type),
        key_bytes_(head_size_ * size_of(type_)),
        padded_size_(round_up(head_size_, panel_width)),
        keys_(scratch),
        values_(keys_ + block_keys / panel_width * panel_bytes(key_bytes_)),
        sums_(reinterpret_cast<float*>(values_ + block_keys * padded_size_ * size_of(type_))),
        operands_{reinterpret_cast<std::byte*>(sums_ + queries_ * padded_size_), operand_, queries_,
                  head_size_} {}

  void run() {
    for (int query = 0; query < queries_; ++query) {
      copy(place_in(attend_.queries, query), numbers(operands_, query, 0, head_size_));
    }
    std::fill_n(sums_, queries_ * padded_size_, 0.0F);
    std::fill_n(tops_.begin(), queries_, -std::numeric_limits<float>::max());
    std::fill_n(totals_.begin(), queries_, 0.0F);

    const int end = end_key(queries_ - 1);
    for (int block = first_key(0) / block_keys * block_keys; block < end; block += block_keys) {
      pack_block(block, end);
      for (int query = 0; query < queries_; query += tile_height) {
        add_block(block, query, std::min(tile_height, queries_ - query));
      }
    }
    for (int query = 0; query < queries_; ++query) {
      copy(numbers(sums_ + query * padded_size_, head_size_), place_in(attend_.output, query),
           1 / totals_[query]);
    }
  }

 private:
  int position(int query) const { return group_.first_position + query / sharing_; }
  int query_head(int query) const { return head_ * sharing_ + query % sharing_; }
  int end_key(int query) const { return attend_.causal ? position(query) + 1 : group_.keys; }
  int first_key(int query) const {
    return attend_.window ? std::max(0, position(query) + 1 - attend_.window) : 0;
  }
  Numbers place_in(const Matrix& matrix, int query) const {
    return numbers(matrix, group_.first_row + query / sharing_, query_head(query) * head_size_,
                   head_size_);
  }
  std::byte* key_panel(int key) const {
    return keys_ + key / panel_width * panel_bytes(key_bytes_);
  }
  std::byte* value_panel(int column) const {
    return values_ + column / panel_width * panel_bytes(block_keys * size_of(type_));
  }

  void pack_block(int block, int end) {
    const std::int32_t* slots = attend_.slots + group_.first_key;
    const int count = std::min(block_keys, end - block);
    // Slots are scattered, so fetch what comes next: this head's next block, or the next head's.
    const bool last = block + count == end;
    const int next_block = last ? 0 : block + block_keys;
    const int next_head = last ? head_ + 1 : head_;
    const int next_count = next_head < attend_.cache.heads ? end - next_block : 0;

    for (int first = 0; first < count; first += lanes) {
      const int keys = std::min(lanes, count - first);
      std::array<const std::byte*, lanes> rows;
      for (int i = 0; i < keys; ++i) {
        rows[i] = key_in(attend_.cache, slots[block + first + i], head_);
        if (first + i >= next_count) continue;
        const std::byte* next = key_in(attend_.cache, slots[next_block + first + i], next_head);
        for (Bytes at = 0; at < 2 * key_bytes_; at += cache_line)
          __builtin_prefetch(next + at, 0, 2);
      }
      pack_panel(std::span(rows).first(keys), key_bytes_,
                 key_panel(first) + first % panel_width * 4);
      pack_values(std::span(rows).first(keys), first);
    }
  }

  // Values are summed over keys, so a word holds one column of one key, or of two 16-bit ones.
  void pack_values(std::span<const std::byte* const> rows, int first) const {
    const Bytes size = size_of(type_);
    for (int column = 0; column < head_size_; column += lanes) {
      const Bytes at = key_bytes_ + column * size;
      const Bytes left = (head_size_ - column) * size;
      std::byte* to = value_panel(column) + first * size * panel_width + column % panel_width * 4;
      for (std::size_t key = 0; key < rows.size(); key += 4 / size, to += 4 * panel_width) {
        if (type_ == DType::float32) {
          write(to, read<Words>(rows[key] + at, left));
        } else {
          const Halves odd =
              key + 1 < rows.size() ? read<Halves>(rows[key + 1] + at, left) : Halves{};
          write(to, widen(read<Halves>(rows[key] + at, left)) | widen(odd) << 16U);
        }
      }
    }
  }

  void add_block(int block, int first_query, int height) {
    const int count = std::min(block_keys, end_key(first_query + height - 1) - block);
    if (count <= 0) return;
    alignas(64) float scores[tile_height][block_keys];
    alignas(64) std::byte weights[tile_height][4 * block_keys];
    for (int key = 0; key < count; key += panel_width) {
      multiply_tile({type_, operands_.at(first_query), head_size_ * size_of(operand_), height,
                     head_size_, key_panel(key), &scores[0][key], block_keys, false});
    }
    for (int i = 0; i < height; ++i) {
      weigh(first_query + i, block, scores[i], {weights[i], operand_, round_up(count, lanes)});
    }
    const std::int64_t whole_words = round_up(count, 4 / size_of(type_));
    for (int column = 0; column < head_size_; column += panel_width) {
      multiply_tile({type_, weights[0], sizeof weights[0], height, whole_words, value_panel(column),
                     sums_ + first_query * padded_size_ + column, padded_size_, true});
    }
  }

  Floats bias(int query, int key) const {
    const Matrix& table = attend_.distance_bias;
    const std::int64_t column = key - position(query) + table.columns / 2;
    return read<Floats>(table.at(query_head(query), std::clamp(column, 0L, table.columns - lanes)));
  }

  // Turns one query's scores into weights, and rescales what earlier blocks gave it.
  void weigh(int query, int block, float* scores, Numbers weights) {
    const Floats hidden = splat(-std::numeric_limits<float>::infinity());
    const int first = first_key(query) - block;
    const int end = end_key(query) - block;
    Floats tops = splat(tops_[query]);
    for (int at = 0; at < weights.count; at += lanes) {
      Floats x = read<Floats>(scores + at) * attend_.scale;
      if (attend_.distance_bias.data) x += bias(query, block + at);
      if (at + lanes > end) x = lane_numbers() < static_cast<float>(end - at) ? x : hidden;
      if (at < first) x = lane_numbers() < static_cast<float>(first - at) ? hidden : x;
      write(scores + at, x);
      tops = max(tops, x);
    }
    const float top = max_lanes(tops);
    Floats totals{};
    for (int at = 0; at < weights.count; at += lanes) {
      const Floats weight = exp(read<Floats>(scores + at) - top);
      totals += weight;
      weights.store(at, weight);
    }
    if (top > tops_[query] && totals_[query] > 0) {
      const float fade = exp(splat(tops_[query] - top))[0];
      const Numbers sums = numbers(sums_ + query * padded_size_, head_size_);
      copy(sums, sums, fade);
      totals_[query] *= fade;
    }
    tops_[query] = top;
    totals_[query] += sum_lanes(totals);
  }

  const Attend& attend_;
  const QueryGroup& group_;
  const int head_;
  const int head_size_;
  const int sharing_;
  const int queries_;
  const DType type_;
  const DType operand_;
  const Bytes key_bytes_;
  const std::int64_t padded_size_;
  std::byte* const keys_;    // a block's panels, by key
  std::byte* const values_;  // a block's panels, by column
  float* const sums_;        // [queries, padded_size]
  const Matrix operands_;    // [queries, head_size]
  std::array<float, most_queries> tops_;
  std::array<float, most_queries> totals_;
};

static_assert(Bytes{2} * (block_keys + most_queries) * largest_head_size * 4 <=
              thread_scratch_bytes);
static_assert(most_heads_per_key <= most_queries && lanes <= flat_bias_margin);

}  // namespace

void TunedKernels::remember(const Matrix& keys_and_values, const std::int32_t* slots,
                            const Cache& cache) {
  const int size = cache.head_size;
  for_each_row(keys_and_values, [&](std::int64_t row, int /*thread*/) {
    for (int head = 0; head < cache.heads; ++head) {
      std::byte* key = key_in(cache, slots[row], head);
      copy(numbers(keys_and_values, row, head * size, size), {key, cache.type, size});
      copy(numbers(keys_and_values, row, (cache.heads + head) * size, size),
           {key + size * size_of(cache.type), cache.type, size});
    }
  });
}

void TunedKernels::attend(const Attend& attend) {
  const int heads = attend.cache.heads;
  const int most_rows = most_queries / (attend.queries.columns / attend.cache.head_size / heads);
  std::vector<QueryGroup> parts;
  for (const QueryGroup& group : *attend.groups) {
    for (int row = 0; row < group.rows; row += most_rows)
      parts.push_back(group.part(row, most_rows));
  }
  pool_.run(std::ssize(parts) * heads, [&](std::int64_t index, int thread) {
    HeadAttention(attend, parts[index / heads], index % heads, scratch(thread)).run();
  });
}

}  // namespace spillway::SPILLWAY_SET
