#include "model/model.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "model/checkpoint/binding.h"
#include "model/checkpoint/checkpoint.h"
#include "model/families/families.h"
#include "model/fingerprint.h"
#include "model/ties.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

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
  model.config_fingerprint = fingerprint_text(config_json);
  const std::string type = config.text("dtype", config.text("torch_dtype", ""));
  if (type == "bfloat16" || type == "float16") model.stored_type = parse_dtype(type);
  return architecture;
}

Architecture declare_folder(const fs::path& folder) {
  if (fs::exists(folder / adapter_config_name)) refuse_adapter(folder.string());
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

Bytes Weight::stored_extent() const {
  const std::int64_t last = (rows - 1) * stored->row_stride + (columns - 1) * stored->column_stride;
  return (last + 1) * size_of(stored->type);
}

Model load_model(const fs::path& folder) {
  Architecture architecture = declare_folder(folder);
  bind_checkpoint(architecture, read_checkpoint(folder));
  Model model = tie_weights(std::move(architecture));
  model.stored_type = commonest_type(model);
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
