#include "model/convert.h"

#include <fcntl.h>

#include <nlohmann/json.hpp>

#include "base/disk.h"
#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/shard_writer.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

// Files are written to a hidden folder inside the output, which may be a mount point of its own.
class Draft {
 public:
  explicit Draft(const fs::path& output) : output_(make_folder(output), O_RDONLY | O_DIRECTORY) {
    if (!try_lock(output_)) refuse("another conversion is writing to {}", output.string());
    for (const auto& entry : fs::directory_iterator(output)) {
      if (entry.path() != folder() && entry.path().filename() != "lost+found") {
        refuse("{} is not empty; name a new folder", output.string());
      }
    }
    fs::remove_all(folder());  // left by a conversion that was killed
    make_folder(folder());
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    std::error_code ignored;
    fs::remove_all(folder(), ignored);
  }

  fs::path folder() const { return output_.path() / ".spillway-draft"; }

  void publish(const Json& config) const {
    for (const fs::path& file : std::vector<fs::path>(fs::directory_iterator(folder()), {})) {
      fs::rename(file, output_.path() / file.filename());
    }
    output_.sync();
    write_file_atomically(output_.path() / "config.json", config.dump(2) + "\n");
    output_.sync();
  }

 private:
  static fs::path make_folder(const fs::path& path) {
    std::error_code error;
    fs::create_directories(path, error);
    if (error) refuse("cannot make the folder {}: {}", path.string(), error.message());
    return path;
  }

  File output_;
};

std::vector<Shard> divide_into_shards(const Model& model, const Conversion& conversion) {
  std::vector<Shard> shards(1);
  Bytes filled = 0;
  for (const Weight& weight : model.weights) {
    if (!weight.stored) continue;
    const DType type = conversion.type.value_or(weight.stored->type);
    const Bytes bytes = weight.count() * size_of(type);
    for (const std::string& name : weight.names) {
      if (filled > 0 && filled + bytes > conversion.max_shard_size) {
        shards.emplace_back();
        filled = 0;
      }
      shards.back().push_back({name, &weight, type});
      filled += bytes;
      if (name == model.tie_source) break;
    }
  }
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
                        name == "README.md" || name.ends_with(".py");
    if (wanted && name != "config.json" && entry.is_regular_file()) {
      write_file_atomically(to / name, read_file(entry));
    }
  }
}

}  // namespace

void convert_model(const Model& model, const Conversion& conversion) {
  if (conversion.max_shard_size <= 0) refuse("the size of a shard must be above 0");
  Json config = read_json(model.folder / "config.json");
  if (conversion.type) {
    config["dtype"] = config["torch_dtype"] = name_of(*conversion.type);  // transformers 5, and 4
  }
  const Draft draft(conversion.output);
  copy_companions(model.folder, draft.folder());
  write_weights(model, divide_into_shards(model, conversion), draft.folder());
  draft.publish(config);
}

}  // namespace spillway
