#include "model/fingerprint.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <xxhash.h>

#include <array>

#include "base/file.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

// Some numbers of every matrix. Sizes and times alone cannot tell two fine-tunes apart once an
// image or an archive has reset the times.
std::string sample_weights(const Model& model) {
  std::string sample;
  for (const Weight& weight : model.weights) {
    if (!weight.stored || weight.use == Weight::Use::small) continue;
    std::array<char, 256> numbers{};
    const Bytes got =
        File(weight.stored->file, O_RDONLY)
            .read_up_to(weight.stored->offset, std::as_writable_bytes(std::span(numbers)));
    sample.append(numbers.data(), got);
  }
  return sample;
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

std::string fingerprint_checkpoint(const Model& model, std::span<const fs::path> files) {
  std::string text = model.checkpoint_fingerprint + sample_weights(model);
  for (const fs::path& file : files) {
    // The Hub's cache names a file after its contents, which outlasts a second download.
    const fs::path target = fs::canonical(file);
    const std::string version =
        fs::is_symlink(file) && target.parent_path().filename() == "blobs"
            ? target.filename().string()
            : std::to_string(fs::last_write_time(file).time_since_epoch().count());
    text += fmt::format("\n{} {} {}", file.filename().string(), fs::file_size(file), version);
  }
  return fingerprint_text(text);
}

}  // namespace spillway
