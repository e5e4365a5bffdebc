#pragma once

#include <cstdlib>
#include <fstream>
#include <string_view>

// Simulated GPUs stand in for NVIDIA's libraries, behind NVIDIA's headers. Spillway's own CUDA code
// runs on them unchanged. They show that its logic is right, not that the real libraries agree.
namespace spillway::simulated {

inline long setting(const char* name, long otherwise) {
  const char* text = std::getenv(name);
  return text ? std::strtol(text, nullptr, 10) : otherwise;
}

inline int gpu_count() { return static_cast<int>(setting("SIMULATED_GPUS", 1)); }
inline int generation() { return static_cast<int>(setting("SIMULATED_GENERATION", 9)); }
// Small, so that tiny models are cut into pieces as large ones are.
inline long piece() { return setting("SIMULATED_PIECE", 50'000); }

// Adds a line to the file that SIMULATED_LOG names, for tests that count what the GPU was asked.
inline void log(std::string_view event) {
  if (const char* path = std::getenv("SIMULATED_LOG"))
    std::ofstream(path, std::ios::app) << event << '\n';
}

// "driver", "product", "connect" or "transfer"
inline bool has_fault(std::string_view name) {
  const char* fault = std::getenv("SIMULATED_FAULT");
  return fault && fault == name;
}

}  // namespace spillway::simulated
