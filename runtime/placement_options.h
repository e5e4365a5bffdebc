#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace spillway {

struct PlacementOptions {
  std::string max_memory;
  std::string device_map = "auto";
  std::vector<std::string> no_split;
  std::filesystem::path plan;
  std::string dtype = "auto";
  std::string quantize = "none";
  std::string speculate = "auto";
  std::string draft;
  std::filesystem::path offload_dir;
  int threads = 0;  // 0 means its share of the allowed cores
};

}  // namespace spillway
