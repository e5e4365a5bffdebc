#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <utility>

#include "model/model.h"

namespace spillway {

// The input and the weights, which are read all through a run.
class FileWatch {
 public:
  // `model` must outlive this.
  FileWatch(const std::filesystem::path& input, const Model& model);

  // Throws if any has changed or gone.
  void check();

 private:
  using Stamp = std::pair<std::uintmax_t, std::filesystem::file_time_type>;
  static Stamp stamp_of(const std::filesystem::path& path);

  const Model& model_;
  std::map<std::filesystem::path, Stamp> stamps_;
  std::string weights_stamp_;
};

}  // namespace spillway
