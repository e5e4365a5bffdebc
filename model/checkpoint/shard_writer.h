#pragma once

#include <filesystem>
#include <mutex>
#include <string>
#include <vector>

#include "model/model.h"
#include "model/progress.h"

namespace spillway {

struct ShardTensor {
  std::string name;
  const Weight* weight = nullptr;  // stored
  DType type = DType::float32;
  std::vector<std::int64_t> shape;
};

using Shard = std::vector<ShardTensor>;

// Streams weights into safetensors files, each in transformers' own shape.
class ShardWriter {
 public:
  ShardWriter(std::string label, Bytes total) : progress_(std::move(label), total) {}

  // Returns when the file is on the disk.
  void write(Shard shard, const std::filesystem::path& path);

 private:
  void advance(Bytes bytes);

  std::mutex mutex_;
  Progress progress_;
  Bytes done_ = 0;
};

}  // namespace spillway
