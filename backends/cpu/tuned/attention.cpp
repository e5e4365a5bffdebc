#include "backends/cpu/tuned/tuned_kernels.h"

// Flash-style attention: two matmuls per block of keys, with an online softmax. Blocks start at
// multiples of `key_block` and masked keys add exact zeros, so a query's result is bit-identical
// whether it is decoded alone or in a prefill chunk.
namespace spillway::SPILLWAY_SET {
namespace {

constexpr int block_keys = key_block;
constexpr int max_queries = 192;  // that share the packing of a block

// The KV cache is [slots / run, heads, run, key and value, head_size]: a head's keys for
// consecutive slots are adjacent, and a mostly empty cache touches few pages.
[[gnu::always_inline]] inline std::byte* key_in(const KvCache& cache, std::int64_t slot, int head) {
  constexpr std::int64_t run = 16;
  const std::int64_t start = slot & -run;
  const std::int64_t row = start * cache.heads + head * std::min(run, cache.slots - start);
  return cache.data + (row + slot - start) * (2 * cache.head_size * size_of(cache.type));
}

// Some tokens of one query group against one KV head. A query is one head of one token; queries
// that share the KV head are adjacent.
template <DType Type>
class HeadAttention {
 public:
  HeadAttention(const Attend& attend, const QueryGroup& group, int head, std::byte* scratch)
      : attend_(attend),
        group_(group),
        head_(head),
        head_size_(attend.cache.head_size),
        padded_size_(round_up(head_size_, panel_width)),
        keys_(scratch),
        values_(keys_ + block_keys / panel_width * panel_bytes(key_bytes())),
        sums_(reinterpret_cast<float*>(values_ + block_keys * padded_size_ * size_of(Type))) {
    const int sharing =
        static_cast<int>(attend.queries.columns) / (head_size_ * attend.cache.heads);
    for (int row = 0; row < group.rows; ++row) {
      const int position = group.first_position + row;
      for (int shared = 0; shared < sharing; ++shared) {
        queries_[count_++] = {.row = group.first_row + row,
                              .head = head * sharing + shared,
                              .position = position,
                              .first_key = attend.window ? position + 1 - attend.window : 0,
                              .end_key = attend.causal ? position + 1 : group.keys,
                              .top = std::numeric_limits<float>::lowest(),
                              .total = 0};
      }
    }
  }

  void run() {
    for (int i = 0; i < count_; ++i) {
      copy(place_of(i, attend_.queries, DType::float32), operand_of(i));
      for (int at = 0; at < padded_size_; at += lanes) write(sums_of(i) + at, Floats{});
    }
    const int begin = std::max(0, queries_[0].first_key) / block_keys * block_keys;
    const int end = queries_[count_ - 1].end_key;
    for (int block = begin; block < end; block += block_keys) {
      pack_block(block, begin, end);
      for (int i = 0; i < count_; i += tile_height) {
        add_block(block, i, std::min(tile_height, count_ - i));
      }
    }
    for (int i = 0; i < count_; ++i) {
      copy(numbers(sums_of(i), head_size_), place_of(i, attend_.output, operand),
           1 / queries_[i].total);
    }
  }

 private:
  static constexpr DType operand = Type == DType::bfloat16 ? Type : DType::float32;
  static constexpr int keys_per_word = 4 / size_of(Type);

  struct Query {
    int row;
    int head;
    int position;
    int first_key;
    int end_key;
    float top;    // running max of its scores
    float total;  // running sum of its weights, relative to `top`
  };

  Bytes key_bytes() const { return head_size_ * size_of(Type); }
  float* sums_of(int query) const { return sums_ + query * padded_size_; }
  Numbers operand_of(int query) const {
    auto* const operands = reinterpret_cast<std::byte*>(sums_of(count_));
    return {operands + query * padded_size_ * size_of(operand), operand, head_size_};
  }
  Numbers place_of(int query, const Matrix& matrix, DType type) const {
    return {matrix.at(queries_[query].row, queries_[query].head * head_size_), type, head_size_};
  }
  std::byte* key_panel(int key) const {
    return keys_ + key / panel_width * panel_bytes(key_bytes());
  }
  std::byte* value_panel(int column) const {
    return values_ + column / panel_width * panel_bytes(block_keys * size_of(Type));
  }

  // Packs one block of the keys from `begin` to `end`.
  void pack_block(int block, int begin, int end) const {
    KvCache cache = attend_.cache;
    cache.type = Type;
    const std::int32_t* slots = attend_.slots + group_.first_key;
    const Bytes row_bytes = 2 * key_bytes();
    // Slots are scattered, so prefetch a few kilobytes ahead, running on into the next head.
    const int ahead = std::min<int>(end - begin, std::max<Bytes>(lanes, 8 * kib / row_bytes));

    for (int first = block; first < std::min(block + block_keys, end); first += lanes) {
      const int count = std::min(lanes, end - first);
      std::array<const std::byte*, lanes> rows;
      for (int i = 0; i < count; ++i) {
        rows[i] = key_in(cache, slots[first + i], head_);
        const int later = first + i + ahead;
        const bool wraps = later >= end;
        const std::byte* next =
            key_in(cache, slots[wraps ? later - end + begin : later], head_ + wraps);
        for (Bytes at = 0; at < row_bytes; at += cache_line) __builtin_prefetch(next + at);
      }
      const int key = first - block;
      pack_panel(std::span(rows).first(count), key_bytes(), key_panel(key) + key % panel_width * 4);
      pack_values(std::span(rows).first(count), key);
    }
  }

  // Values are summed over keys, so a word holds one column of one key, or of two 16-bit ones.
  void pack_values(std::span<const std::byte* const> rows, int first) const {
    const Bytes bytes = key_bytes();
    std::byte* const panels = value_panel(0) + first * size_of(Type) * panel_width;
    for (std::size_t key = 0; key < rows.size(); key += keys_per_word) {
      const std::byte* even = rows[key] + bytes;
      // An unpaired last key is repeated, and the copy gets no weight.
      const std::byte* odd = rows[std::min(key + 1, rows.size() - 1)] + bytes;
      std::byte* const to = panels + key * size_of(Type) * panel_width;
      for (std::size_t column = 0; std::cmp_less(column * size_of(Type), bytes); column += lanes) {
        const Bytes at = column * size_of(Type);
        const Words words = keys_per_word == 1
                                ? read<Words>(even + at, bytes - at)
                                : widen(read<Halves>(even + at, bytes - at)) |
                                      widen(read<Halves>(odd + at, bytes - at)) << 16U;
        write(to + column / panel_width * panel_bytes(block_keys * size_of(Type)) +
                  column % panel_width * 4,
              words);
      }
    }
  }

  void add_block(int block, int first, int height) {
    const int keys = std::min(block_keys, queries_[first + height - 1].end_key - block);
    if (keys <= 0) return;
    alignas(64) float scores[tile_height][block_keys];
    alignas(64) std::byte weights[tile_height][block_keys * size_of(operand)];
    for (int key = 0; key < keys; key += panel_width) {
      matmul_tile({Type, operand_of(first).data, padded_size_ * size_of(operand), height,
                   head_size_, key_panel(key), &scores[0][key], block_keys, false});
    }
    float tops[tile_height];
    for (int i = 0; i < height; ++i) tops[i] = score(queries_[first + i], block, keys, scores[i]);
    for (int i = 0; i < height; ++i) weigh(first + i, tops[i], keys, scores[i], weights[i]);
    for (int column = 0; column < head_size_; column += panel_width) {
      matmul_tile({Type, weights[0], sizeof weights[0], height, round_up(keys, keys_per_word),
                   value_panel(column), sums_of(first) + column, padded_size_, true});
    }
  }

  // Scales, biases and masks one query's dot products, and returns its highest score so far.
  float score(const Query query, int block, int keys, float* scores) const {
    const Floats hidden = splat(-std::numeric_limits<float>::infinity());
    const Matrix bias = attend_.distance_bias;
    const float scale = attend_.scale;
    const int first = query.first_key - block;
    const int end = query.end_key - block;
    Floats tops = splat(query.top);
    for (int at = 0; at < keys; at += lanes) {
      Floats x = read<Floats>(scores + at) * scale;
      if (bias.data) {
        const std::int64_t column = block + at - query.position + bias.columns / 2;
        x += read<Floats>(bias.at(query.head, std::clamp(column, 0L, bias.columns - lanes)));
      }
      if (at + lanes > end) x = lane_numbers() < static_cast<float>(end - at) ? x : hidden;
      if (at < first) x = lane_numbers() < static_cast<float>(first - at) ? hidden : x;
      write(scores + at, x);
      tops = max(tops, x);
    }
    return max_lanes(tops);
  }

  // Turns its scores into softmax weights, and rescales the sums from earlier blocks.
  void weigh(int index, float top, int keys, const float* scores, std::byte* weights) {
    Floats totals{};
    for (int at = 0; at < keys; at += lanes) {
      const Floats weight = exp(read<Floats>(scores + at) - top);
      totals += weight;
      Numbers{weights + at * size_of(operand), operand, lanes}.store(0, weight);
    }
    Query& query = queries_[index];
    if (query.total > 0 && top > query.top) {
      const float fade = exp(splat(query.top - top))[0];
      copy(numbers(sums_of(index), head_size_), numbers(sums_of(index), head_size_), fade);
      query.total *= fade;
    }
    query.top = top;
    query.total += sum_lanes(totals);
  }

  const Attend& attend_;
  const QueryGroup& group_;
  const int head_;
  const int head_size_;
  const std::int64_t padded_size_;
  std::byte* const keys_;    // a block's panels, by key
  std::byte* const values_;  // a block's panels, by column
  float* const sums_;        // [queries, padded_size], followed by the queries as operands
  int count_ = 0;
  std::array<Query, max_queries> queries_;
};

template <DType Type>
void attend_head(const Attend& attend, const QueryGroup& group, int head, std::byte* scratch) {
  HeadAttention<Type>(attend, group, head, scratch).run();
}

static_assert(Bytes{2} * (block_keys + max_queries) * largest_head_size * 4 <=
              thread_scratch_bytes);
static_assert(max_heads_per_key <= max_queries && lanes <= flat_bias_margin);

}  // namespace

void TunedKernels::store_kv(const Matrix& keys_and_values, const std::int32_t* slots,
                            const KvCache& cache) {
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
  const int max_rows = max_queries / (attend.queries.columns / attend.cache.head_size / heads);
  std::vector<QueryGroup> parts;
  for (const QueryGroup& group : *attend.groups) {
    for (int row = 0; row < group.rows; row += max_rows) parts.push_back(group.part(row, max_rows));
  }
  const auto run = attend.cache.type == DType::bfloat16  ? attend_head<DType::bfloat16>
                   : attend.cache.type == DType::float32 ? attend_head<DType::float32>
                                                         : attend_head<DType::float16>;
  pool_.run(std::ssize(parts) * heads, [&](std::int64_t index, int thread) {
    run(attend, parts[index / heads], index % heads, scratch(thread));
  });
}

}  // namespace spillway::SPILLWAY_SET
