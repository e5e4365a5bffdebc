#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "model/checkpoint/entry.h"

namespace spillway {

// The first of these that a model has is its checkpoint. No other weight file is opened.
constexpr std::array<std::string_view, 4> checkpoint_names{
    "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
    "pytorch_model.bin.index.json"};

constexpr bool is_index(std::string_view name) { return name.ends_with(".index.json"); }

// Whether a file at the top of a model's folder is one of its configs or part of its tokenizer.
bool is_companion_file(std::string_view name);

// PEFT's. transformers applies an adapter that lies beside a model; Spillway cannot.
constexpr std::string_view adapter_config_name = "adapter_config.json";
[[noreturn]] void refuse_adapter(const std::string& model);

// Whether a name given by an index or a server stays inside the folder that it is joined to.
bool stays_inside(const std::filesystem::path& name);

// The shards that an index names, each with the tensors that it should hold.
std::map<std::string, std::vector<std::string>> read_index(const std::filesystem::path& index);

// What a folder's weight files hold, from their headers.
struct Checkpoint {
  struct Located {
    Entry entry;
    std::filesystem::path file;
  };
  std::map<std::string, Located> entries;
  std::vector<std::string> problems;  // one for each shard that could not be read
  // What those files should have held.
  std::vector<std::string> unreadable_names;
};

Checkpoint read_checkpoint(const std::filesystem::path& folder);

}  // namespace spillway
