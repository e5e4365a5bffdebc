#include "coordinator/jobs/weight_sample.h"

#include <fcntl.h>
#include <xxhash.h>

#include <algorithm>
#include <map>
#include <vector>

#include "base/file.h"

namespace spillway {
namespace {

// Job state holds the hash, so these two cannot change.
constexpr int stretches = 4;
constexpr Bytes stretch_bytes = 16 * kib;

// From its first number to its last.
Bytes extent_of(const Weight& weight) {
  const Stored& stored = *weight.stored;
  const std::int64_t last =
      (weight.rows - 1) * stored.row_stride + (weight.columns - 1) * stored.column_stride;
  return (last + 1) * size_of(stored.type);
}

// Evenly spread, with one at each end: tokens are added at the end of an embedding.
std::uint64_t hash_stretches(const File& file, const Weight& weight, std::uint64_t hash) {
  const Bytes extent = extent_of(weight);
  const int count = extent > stretches * stretch_bytes ? stretches : 1;
  std::vector<std::byte> stretch(count == 1 ? extent : stretch_bytes);
  for (int at = 0; at < count; ++at) {
    const Bytes start = (extent - std::ssize(stretch)) * at / (stretches - 1);
    file.read(weight.stored->offset + start, stretch);
    hash = XXH3_64bits_withSeed(stretch.data(), stretch.size(), hash);
  }
  return hash;
}

}  // namespace

std::string hash_weight_sample(const Model& model) {
  std::map<std::filesystem::path, File> files;
  std::uint64_t sum = 0;  // so that the order of the weights does not matter
  for (const Weight& weight : model.weights) {
    if (!weight.stored) continue;
    const auto& path = weight.stored->file;
    const std::string& name = weight.names.front();
    sum += hash_stretches(files.try_emplace(path, path, O_RDONLY).first->second, weight,
                          XXH3_64bits(name.data(), name.size()));
  }
  return std::to_string(sum);
}

}  // namespace spillway
