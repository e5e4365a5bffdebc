#include "model/builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace spillway {

NamedActivation parse_activation(const Config& config, const char* key, std::string_view name) {
  using enum Activation;
  static const std::map<std::string_view, NamedActivation> known{
      {"gelu", {gelu, "GELUActivation"}},
      {"gelu_accurate", {gelu_tanh, "AccurateGELUActivation"}},
      {"gelu_fast", {gelu_tanh, "FastGELUActivation"}},
      {"gelu_new", {gelu_tanh, "NewGELUActivation"}},
      {"gelu_python", {gelu, "GELUActivation"}},
      {"gelu_python_tanh", {gelu_tanh, "GELUTanh"}},
      {"gelu_pytorch_tanh", {gelu_tanh, "GELUTanh"}},
      {"linear", {none, "LinearActivation"}},
      {"relu", {relu, "ReLU"}},
      {"silu", {silu, "SiLUActivation"}},
      {"swish", {silu, "SiLU"}},
  };
  const auto found = known.find(name);
  if (found == known.end()) config.not_implemented(key);
  return found->second;
}

int divide_width(const Config& config, const char* heads_key, int width, int heads) {
  if (width % heads != 0) {
    config.reject(heads_key, fmt::format("a divisor of the width, {}", width));
  }
  return width / heads;
}

std::string Module::path_of(std::string_view name) const {
  return fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", name);
}

Module Module::child(std::string_view name, std::string_view class_name) const {
  Module child = *this;
  child.path_ = path_of(name);
  model().modules[child.path_] = class_name;
  return child;
}

Module Module::layer(int index, const std::string& class_name) const {
  auto& classes = model().layer_classes;
  if (std::ranges::count(classes, class_name) == 0) classes.push_back(class_name);
  Module layer = child(std::to_string(index), class_name);
  layer.layer_ = architecture_->layers++;
  return layer;
}

void Module::spare(std::string_view name) const {
  architecture_->spare_modules.push_back(path_of(name));
}

void Module::tower(std::string_view name, std::string_view class_name) const {
  model().towers.push_back(child(name, class_name).path_);
}

void Module::also_stored_as(std::string_view name, std::string_view stored_name) const {
  architecture_->stored_prefixes[path_of(name) + "."] = path_of(stored_name) + ".";
}

WeightId Module::weight(std::string_view name, Weight weight) const {
  weight.names = {path_of(name)};
  model().weights.push_back(std::move(weight));
  const auto id = static_cast<WeightId>(model().weights.size() - 1);
  return architecture_->tied_ids.empty() ? id : architecture_->tied_ids[id];
}

WeightId Module::vector(std::string_view name, std::int64_t size, float addend) const {
  return weight(
      name,
      {.use = Weight::Use::small, .columns = size, .form = Weight::Form::vector, .addend = addend});
}

void Module::buffer(std::string_view name, std::int64_t count) const {
  model().buffers[path_of(name)] = count;
}

WeightId Module::embedding(std::string_view name, std::int64_t rows, std::int64_t columns,
                           std::string_view class_name, Weight::Use use) const {
  return child(name, class_name).weight("weight", {.use = use, .rows = rows, .columns = columns});
}

Linear Module::linear(std::string_view name, std::int64_t inputs, std::int64_t outputs,
                      bool bias) const {
  const Module module = child(name, "Linear");
  Linear linear{module.weight("weight", {.rows = outputs, .columns = inputs})};
  if (bias) linear.bias = module.vector("bias", outputs);
  return linear;
}

Linear Module::conv1d(std::string_view name, std::int64_t inputs, std::int64_t outputs) const {
  const Module module = child(name, "Conv1D");
  const Weight matrix{.rows = outputs, .columns = inputs, .form = Weight::Form::transposed};
  return {module.weight("weight", matrix), module.vector("bias", outputs)};
}

Norm Module::layer_norm(std::string_view name, int width, double epsilon) const {
  const Module module = child(name, "LayerNorm");
  return {Norm::Kind::layer, module.vector("weight", width), module.vector("bias", width),
          static_cast<float>(epsilon)};
}

Norm Module::rms_norm(std::string_view name, std::string_view class_name, int width, double epsilon,
                      float offset) const {
  return {.kind = Norm::Kind::rms,
          .scale = child(name, class_name).vector("weight", width, offset),
          .epsilon = static_cast<float>(epsilon)};
}

Activation Module::activation(std::string_view name, NamedActivation activation) const {
  child(name, activation.class_name);
  return activation.function;
}

void Module::run(std::string_view child_name, Operation operation) const {
  if (const auto* attention = std::get_if<Attention>(&operation)) {
    model().window = std::max(model().window, attention->window);
  }
  model().blocks.push_back({path_of(child_name), layer_, std::move(operation)});
}

void Module::end_encoder() const {
  model().encoder_blocks = static_cast<int>(model().blocks.size());
}

void Module::head(const Head& head, std::vector<WeightId> embeddings, bool tied) const {
  run("lm_head", head);
  model().vocabulary = static_cast<int>(model().weights[head.linear.weight].rows);
  if (tied) {
    model().tie_source = model().weights[embeddings.front()].names.front();
    embeddings.push_back(head.linear.weight);
  }
  if (embeddings.size() > 1) architecture_->ties.push_back(std::move(embeddings));
}

}  // namespace spillway
