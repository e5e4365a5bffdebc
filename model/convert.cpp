#include "model/convert.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/disk.h"
#include "base/error.h"
#include "base/file.h"
#include "base/path_lock.h"
#include "base/python_json.h"
#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/shard_writer.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

// Files are written to a hidden folder inside the output, which may be a mount point of its own.
class PendingFolder {
 public:
  explicit PendingFolder(const fs::path& output)
      : output_(make_folder(output)),
        lock_(output / lock_name,
              fmt::format("another conversion is writing to {}", output.string())),
        folder_(temporary_name(output / pending_name)) {
    for (const fs::path& entry : entries_of(output)) {
      const std::string name = entry.filename();
      if (name.starts_with(pending_name)) {
        fs::remove_all(entry);  // left by a conversion that was killed
      } else if (name != lock_name && name != "lost+found") {
        refuse("{} is not empty; name a new folder", output.string());
      }
    }
    make_folder(folder_);
  }
  PendingFolder(const PendingFolder&) = delete;
  PendingFolder& operator=(const PendingFolder&) = delete;
  ~PendingFolder() {
    std::error_code ignored;
    fs::remove_all(folder(), ignored);
  }

  const fs::path& folder() const { return folder_; }

  void publish(const Json& config) const {
    lock_.check();
    for (const fs::path& file : entries_of(folder_))
      rename_durably(file, output_ / file.filename());
    write_file_atomically(output_ / "config.json", python_json_text(config, 2) + "\n");
    sync_folder(fs::canonical(output_).parent_path());
  }

 private:
  static constexpr std::string_view lock_name = ".spillway-lock";
  static constexpr std::string_view pending_name =
      ".spillway-draft";  // as earlier releases left it

  static std::vector<fs::path> entries_of(const fs::path& folder) {
    return {fs::directory_iterator(folder), fs::directory_iterator()};
  }

  static fs::path make_folder(const fs::path& path) {
    std::error_code error;
    fs::create_directories(path, error);
    if (error) refuse("cannot make the folder {}: {}", path.string(), error.message());
    return path;
  }

  fs::path output_;
  PathLock lock_;
  fs::path folder_;
};

// A tensor of any shape, as the rows of its last axis.
struct TowerTensor {
  Weight weight;
  std::vector<std::int64_t> shape;
};

TowerTensor as_rows(const Checkpoint::Located& found) {
  const Entry& entry = found.entry;
  Weight weight{.names = {entry.name}, .columns = 1};
  Stored stored{found.file, entry.offset, *entry.type, 1, 1};
  for (auto axis = std::ssize(entry.shape) - 1; axis >= 0; --axis) {
    const std::int64_t size = entry.shape[axis];
    const std::int64_t stride = entry.strides[axis];
    if (size == 1) continue;
    if (weight.columns == 1) {
      weight.columns = stored.row_stride = size;
      stored.column_stride = stride;
      continue;
    }
    if (weight.rows == 1) stored.row_stride = stride;
    if (stride != stored.row_stride * weight.rows) {
      refuse("{} has strides that cannot be converted; save it as a contiguous tensor", entry.name);
    }
    weight.rows *= size;
  }
  weight.stored = stored;
  return {weight, entry.shape};
}

// Without these, transformers would load the output with a random vision tower.
std::vector<TowerTensor> find_tower_tensors(const Model& model) {
  std::vector<TowerTensor> tensors;
  if (model.towers.empty()) return tensors;
  for (const auto& [name, found] : read_checkpoint(model.folder).entries) {
    const std::string prefixed = model.base_prefix + "." + name;
    const auto holds_it = [&, &full = name](const std::string& tower) {
      return full.starts_with(tower + ".") || prefixed.starts_with(tower + ".");
    };
    if (!found.entry.type || std::ranges::count(found.entry.shape, 0) > 0) continue;
    if (std::ranges::any_of(model.towers, holds_it)) tensors.push_back(as_rows(found));
  }
  return tensors;
}

std::vector<Shard> divide_into_shards(const Model& model, const std::vector<TowerTensor>& towers,
                                      const Conversion& conversion) {
  std::vector<Shard> shards(1);
  Bytes filled = 0;
  const auto add = [&](const std::string& name, const Weight& weight,
                       const std::vector<std::int64_t>& shape) {
    const DType type = conversion.type.value_or(weight.stored->type);
    const Bytes bytes = weight.count() * size_of(type);
    if (filled > 0 && filled + bytes > conversion.max_shard_size) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back().push_back({name, &weight, type, shape});
    filled += bytes;
  };
  for (const Weight& weight : model.weights) {
    if (!weight.stored) continue;
    for (const std::string& name : weight.names) {
      add(name, weight, weight.checkpoint_shape());
      if (name == model.tie_source) break;
    }
  }
  for (const auto& [weight, shape] : towers) add(weight.names.front(), weight, shape);
  return shards;
}

void write_weights(const Model& model, const std::vector<Shard>& shards, const fs::path& folder) {
  Bytes total = 0;
  for (const Shard& shard : shards) {
    for (const ShardTensor& tensor : shard) total += tensor.weight->count() * size_of(tensor.type);
  }
  require_free_space(folder, total);

  ShardWriter writer("converting " + model.name, total);
  if (shards.size() == 1) return writer.write(shards.front(), folder / "model.safetensors");
  std::map<std::string, std::string> weight_map;
  for (int number = 1; const Shard& shard : shards) {
    const auto file = fmt::format("model-{:05}-of-{:05}.safetensors", number++, shards.size());
    writer.write(shard, folder / file);
    for (const ShardTensor& tensor : shard) weight_map[tensor.name] = file;
  }
  const Json index{{"metadata", {{"total_size", total}}}, {"weight_map", weight_map}};
  write_file_atomically(folder / "model.safetensors.index.json", index.dump(2) + "\n");
}

void copy_companions(const fs::path& from, const fs::path& to) {
  for (const auto& entry : fs::directory_iterator(from)) {
    const std::string name = entry.path().filename();
    const bool wanted = is_companion_file(name) || name.starts_with("LICENSE") ||
                        name == "README.md" || name.ends_with(".py") ||
                        name.ends_with("processor_config.json");
    if (wanted && name != "config.json" && entry.is_regular_file()) {
      write_file_atomically(to / name, read_file(entry));
    }
  }
}

}  // namespace

void convert_model(const Model& model, const Conversion& conversion) {
  if (conversion.max_shard_size <= 0) refuse("the size of a shard must be above 0");
  Json config = read_python_json(model.folder / "config.json");
  if (conversion.type) {
    config["dtype"] = config["torch_dtype"] = name_of(*conversion.type);  // transformers 5, and 4
  }
  const std::vector<TowerTensor> towers = find_tower_tensors(model);
  const PendingFolder pending(conversion.output);
  copy_companions(model.folder, pending.folder());
  write_weights(model, divide_into_shards(model, towers, conversion), pending.folder());
  pending.publish(config);
}

}  // namespace spillway
