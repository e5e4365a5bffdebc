#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "model/config.h"
#include "model/model.h"

namespace spillway {

// A model as its family declares it. Every name still has a weight of its own, because only the
// checkpoint can tell whether the ties hold.
struct Architecture {
  Config config;
  Model model;
  std::vector<std::vector<WeightId>> ties;
  std::vector<std::string> spare_modules;  // whose tensors the config says to leave unused
  std::map<std::string, std::string>
      stored_prefixes;  // by name prefix: another that checkpoints use
  int layers = 0;
  std::vector<WeightId> tied_ids;  // by declared weight, once the ties are settled
};

// An activation function, with the class that transformers gives it.
struct NamedActivation {
  Activation function = Activation::none;
  std::string_view class_name;
};

NamedActivation parse_activation(const Config& config, const char* key, std::string_view name);

// The head size of a model that divides its width between its heads.
int divide_width(const Config& config, const char* heads_key, int width, int heads);

// One module of transformers' model. A family declares children through it, as the Python class's
// constructor does, and appends the blocks that use them, in order of execution.
class Module {
 public:
  explicit Module(Architecture& architecture) : architecture_(&architecture) {}

  Model& model() const { return architecture_->model; }

  Module child(std::string_view name, std::string_view class_name) const;
  // A child that is one transformer layer.
  Module layer(int index, const std::string& class_name) const;

  // A child that is not run, although the checkpoint may hold its tensors.
  void spare(std::string_view name) const;
  // A child that encodes another medium; see Model::towers.
  void tower(std::string_view name, std::string_view class_name) const;
  // Checkpoints may hold a child's tensors under another module name.
  void also_stored_as(std::string_view name, std::string_view stored_name) const;

  WeightId weight(std::string_view name, Weight weight) const;
  void buffer(std::string_view name, std::int64_t count) const;
  WeightId embedding(std::string_view name, std::int64_t rows, std::int64_t columns,
                     std::string_view class_name = "Embedding",
                     Weight::Use use = Weight::Use::table) const;
  Linear linear(std::string_view name, std::int64_t inputs, std::int64_t outputs, bool bias) const;
  Linear conv1d(std::string_view name, std::int64_t inputs, std::int64_t outputs) const;
  Norm layer_norm(std::string_view name, int width, double epsilon = 1e-5) const;
  // It scales by `offset` plus its weight.
  Norm rms_norm(std::string_view name, std::string_view class_name, int width, double epsilon,
                float offset = 0) const;
  Activation activation(std::string_view name, NamedActivation activation) const;

  // Appends a block, named after one of this module's children.
  void run(std::string_view child_name, Operation operation) const;
  void end_encoder() const;

  // Ends the model with `lm_head`. The `embeddings` are one tensor, and if `tied` so is the head.
  void head(const Head& head, std::vector<WeightId> embeddings, bool tied) const;

 private:
  std::string path_of(std::string_view name) const;
  WeightId vector(std::string_view name, std::int64_t size, float addend = 0) const;

  Architecture* architecture_;
  std::string path_;
  int layer_ = -1;
};

}  // namespace spillway
