#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "backends/device.h"

namespace spillway {

// Seeded inputs in a device's memory, for checking and timing its kernels. They live as long as
// this does.
class RandomInputs {
 public:
  RandomInputs(Device& device, std::uint32_t seed) : device_(device), random_(seed) {}
  ~RandomInputs() { device_.finish(Device::Queue::compute); }

  int between(int minimum, int maximum) {
    return std::uniform_int_distribution(minimum, maximum)(random_);
  }

  // Numbers in [-1, 1].
  Matrix matrix(Precision precision, std::int64_t rows, std::int64_t columns);
  Matrix packed(Precision precision, std::int64_t rows, std::int64_t columns);
  const float* vector(std::int64_t count);
  // 0 to count - 1, in a random order.
  const std::int32_t* shuffled(int count);

  // Waits for the queued work, and returns a whole matrix as float32.
  std::vector<float> read(const Matrix& matrix);

 private:
  std::vector<std::byte> numbers(const Matrix& shape);
  std::byte* upload(std::span<const std::byte> bytes);

  Device& device_;
  std::minstd_rand random_;
  std::vector<Buffer> buffers_;
};

}  // namespace spillway
