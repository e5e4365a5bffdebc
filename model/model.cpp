#include "model/model.h"

#include <fcntl.h>
#include <xxhash.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/file.h"
#include "model/checkpoint/binding.h"
#include "model/checkpoint/checkpoint.h"
#include "model/families/families.h"
#include "model/ties.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

std::string digest(std::string_view text) {
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

// Taken before tying, so that a config alone gives the same as its checkpoint.
std::string fingerprint_shapes(const Model& model) {
  std::string text = model.family;
  for (const Weight& weight : model.weights) {
    text += fmt::format("\n{} {} {}", weight.names.front(), weight.rows, weight.columns);
  }
  return digest(text);
}

std::string fingerprint_files(std::string text, const std::vector<fs::path>& files) {
  for (const fs::path& file : files) {
    // The Hub's cache names a file after its contents, which outlasts a second download.
    const fs::path target = fs::canonical(file);
    const std::string version =
        fs::is_symlink(file) && target.parent_path().filename() == "blobs"
            ? target.filename().string()
            : std::to_string(fs::last_write_time(file).time_since_epoch().count());
    text += fmt::format("\n{} {} {}", file.filename().string(), fs::file_size(file), version);
  }
  return digest(text);
}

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

DType commonest_type(const Model& model) {
  std::map<DType, Bytes> bytes;
  for (const auto& weight : model.weights) {
    if (weight.stored) bytes[weight.stored->type] += weight.count() * size_of(weight.stored->type);
  }
  return std::ranges::max_element(bytes, {}, [](const auto& pair) { return pair.second; })->first;
}

Architecture declare(std::string_view config_json, std::string origin) {
  const Config config(config_json, std::move(origin));
  Architecture architecture = declare_architecture(config);
  Model& model = architecture.model;
  model.name = model.family;
  model.shape_fingerprint = fingerprint_shapes(model);
  model.checkpoint_fingerprint = digest(config_json);
  const std::string type = config.text("dtype", config.text("torch_dtype", ""));
  if (type == "bfloat16" || type == "float16") model.stored_type = parse_dtype(type);
  return architecture;
}

Architecture declare_folder(const fs::path& folder) {
  const fs::path path = folder / "config.json";
  if (!fs::exists(path)) refuse("{} is not a model: it has no config.json", folder.string());
  Architecture architecture = declare(read_file(path), path.string());
  architecture.model.name = folder.string();
  architecture.model.folder = folder;
  return architecture;
}

}  // namespace

std::vector<std::int64_t> Weight::checkpoint_shape() const {
  if (form == Form::vector) return {columns};
  if (form == Form::transposed) return {columns, rows};
  return {rows, columns};
}

Model load_model(const fs::path& folder) {
  Architecture architecture = declare_folder(folder);
  const Checkpoint checkpoint = read_checkpoint(folder);
  bind_checkpoint(architecture, checkpoint);
  Model model = tie_weights(std::move(architecture));
  model.stored_type = commonest_type(model);
  model.checkpoint_fingerprint =
      fingerprint_files(model.checkpoint_fingerprint + sample_weights(model), checkpoint.files);
  return model;
}

Model describe_model(const fs::path& folder) { return tie_weights(declare_folder(folder)); }

Model describe_config(std::string_view config_json) {
  return tie_weights(declare(config_json, "the config"));
}

std::map<std::string, Bytes> module_sizes(const Model& model, DType type) {
  std::map<std::string, Bytes> sizes;
  const auto add = [&](const std::string& name, std::int64_t count) {
    const Bytes bytes = count * size_of(type);
    sizes[""] += bytes;
    sizes[name] += bytes;
    for (auto dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
      sizes[name.substr(0, dot)] += bytes;
    }
  };
  for (const auto& [name, class_name] : model.modules) sizes.emplace(name, 0);
  for (const auto& [name, count] : model.buffers) add(name, count);
  for (const Weight& weight : model.weights) {
    for (const std::string& name : weight.names) sizes.emplace(name, 0);
    add(weight.names.front(), weight.count());
  }
  return sizes;
}

}  // namespace spillway
