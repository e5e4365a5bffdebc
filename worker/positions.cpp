#include "worker/positions.h"

#include <algorithm>
#include <cmath>

#include "backends/kernels.h"
#include "model/read_rows.h"

namespace spillway {
namespace {

// T5's relative position buckets: one per near distance, then logarithmic. The arithmetic is
// float32, as in transformers, because some distances fall exactly between two buckets.
int bucket_of(int distance, int buckets, int max_distance, bool bidirectional) {
  if (bidirectional) {
    const int half = buckets / 2;
    return (distance > 0 ? half : 0) + bucket_of(-std::abs(distance), half, max_distance, false);
  }
  const int back = std::max(0, -distance);
  const int exact = buckets / 2;
  if (back < exact) return back;
  const auto span = static_cast<float>(std::log(static_cast<double>(max_distance) / exact));
  const float share = std::log(static_cast<float>(back) / static_cast<float>(exact)) / span;
  return std::min(buckets - 1,
                  exact + static_cast<int>(share * static_cast<float>(buckets - exact)));
}

}  // namespace

std::vector<float> rope_cos_sin(const Rope& rope, std::span<const std::int32_t> positions) {
  const std::size_t half = rope.frequencies.size();
  std::vector<float> cos_sin(positions.size() * 2 * half);
  for (std::size_t row = 0; row < positions.size(); ++row) {
    for (std::size_t i = 0; i < half; ++i) {
      const float angle = static_cast<float>(positions[row]) * rope.frequencies[i];
      cos_sin[2 * half * row + i] = std::cos(angle) * rope.scale;
      cos_sin[2 * half * row + half + i] = std::sin(angle) * rope.scale;
    }
  }
  return cos_sin;
}

std::vector<float> bias_by_distance(const Model& model, const Attention& attention) {
  const RelativeBias& bias = *attention.relative_bias;
  const Weight& table = model.weights[bias.table];
  std::vector<float> by_bucket(table.count());
  read_rows(table, 0, table.rows, DType::float32, reinterpret_cast<std::byte*>(by_bucket.data()));

  const int buckets = static_cast<int>(table.count() / attention.heads);
  const bool bidirectional = attention.kind == Attention::Kind::bidirectional;
  const int reach = bias.max_distance + flat_bias_margin;
  std::vector<float> by_distance;
  for (int head = 0; head < attention.heads; ++head) {
    for (int distance = -reach; distance <= reach; ++distance) {
      const int bucket = bucket_of(distance, buckets, bias.max_distance, bidirectional);
      by_distance.push_back(by_bucket[bucket * attention.heads + head]);
    }
  }
  return by_distance;
}

}  // namespace spillway
