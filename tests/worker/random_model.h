#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cmath>
#include <random>

#include "base/file.h"
#include "model/model.h"

namespace spillway {

// A model with seeded weights in a file of its own, removed afterwards.
struct RandomModel {
  RandomModel(std::string_view config, DType stored_type,
              const std::filesystem::path& parent = std::filesystem::temp_directory_path())
      : model(describe_config(config)) {
    std::string pattern = parent / "spillway-XXXXXX";
    folder = ::mkdtemp(pattern.data());
    model.config_fingerprint = "random";
    const File file(folder / "weights", O_WRONLY | O_CREAT);
    std::minstd_rand random(7);
    Bytes offset = 8;  // as in a real file, nothing starts on a disk block
    for (Weight& weight : model.weights) {
      if (weight.compute) continue;
      const bool matrix = weight.use == Weight::Use::matrix;
      std::normal_distribution<float> normal(0, matrix ? 1 / std::sqrt(weight.columns) : 1);
      std::vector<float> values(weight.count());
      for (float& value : values) value = normal(random);
      std::vector<std::byte> bytes(weight.count() * size_of(stored_type));
      convert_numbers(values.data(), DType::float32, bytes.data(), stored_type, weight.count());
      file.write(offset, bytes);
      weight.stored = {file.path(), offset, stored_type, weight.columns};
      offset += std::ssize(bytes);
    }
  }
  RandomModel(const RandomModel&) = delete;
  ~RandomModel() { std::filesystem::remove_all(folder); }

  Model model;
  std::filesystem::path folder;
};

}  // namespace spillway
