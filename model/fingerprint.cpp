#include "model/fingerprint.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <map>
#include <vector>

#include "base/file.h"

namespace spillway {
namespace {

constexpr int stretches = 4;
constexpr Bytes stretch_bytes = 16 * kib;

// Evenly spread, with one at each end: tokens are added at the end of an embedding.
std::uint64_t hash_stretches(const File& file, const Weight& weight, std::uint64_t hash) {
  const Bytes extent = weight.stored_extent();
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

std::string fingerprint_text(std::string_view text) {
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::string fingerprint_shapes(const Model& model) {
  std::string text = model.family;
  for (const Weight& weight : model.weights) {
    text += fmt::format("\n{} {} {}", weight.names.front(), weight.rows, weight.columns);
  }
  return fingerprint_text(text);
}

std::string fingerprint_weights(const Model& model) {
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
