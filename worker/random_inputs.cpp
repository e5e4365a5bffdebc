#include "worker/random_inputs.h"

#include <algorithm>
#include <numeric>

#include "planner/footprint.h"

namespace spillway {

std::vector<std::byte> RandomInputs::numbers(DType type, std::int64_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random_()) * 0x1p-30F - 1;
  std::vector<std::byte> bytes(count * size_of(type));
  convert_numbers(values.data(), DType::float32, bytes.data(), type, count);
  return bytes;
}

std::byte* RandomInputs::upload(std::span<const std::byte> bytes) {
  std::byte* data = buffers_.emplace_back(device_.allocate(std::ssize(bytes))).get();
  device_.upload(Device::Queue::copy, data, bytes.data(), std::ssize(bytes));
  device_.finish(Device::Queue::copy);
  return data;
}

Matrix RandomInputs::matrix(DType type, std::int64_t rows, std::int64_t columns) {
  return {upload(numbers(type, rows * columns)), type, rows, columns};
}

Matrix RandomInputs::arranged(DType type, std::int64_t rows, std::int64_t columns) {
  const Bytes bytes = resident_bytes({.rows = rows, .columns = columns}, type);
  Matrix weights{buffers_.emplace_back(device_.allocate(bytes)).get(), type, rows, columns};
  weights.arranged = true;
  // One band over and over, so that weights too large for any cache are quick to make.
  const std::int64_t band = std::min(rows, 4 * tile_rows);
  std::vector<std::byte> host = numbers(type, band * columns);
  for (std::int64_t first = 0; first < rows; first += band) {
    device_.kernels().arrange({host.data(), type, std::min(band, rows - first), columns}, weights,
                              first);
  }
  return weights;
}

const float* RandomInputs::vector(std::int64_t count) {
  return reinterpret_cast<const float*>(matrix(DType::float32, 1, count).data);
}

const std::int32_t* RandomInputs::shuffled(int count) {
  std::vector<std::int32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random_);
  return reinterpret_cast<const std::int32_t*>(upload(std::as_bytes(std::span(order))));
}

std::vector<float> RandomInputs::read(const Matrix& matrix) {
  std::vector<std::byte> bytes(matrix.bytes());
  device_.download(bytes.data(), matrix.data, matrix.bytes());
  device_.finish(Device::Queue::compute);
  std::vector<float> values(matrix.rows * matrix.stride);
  convert_numbers(bytes.data(), matrix.type, values.data(), DType::float32, std::ssize(values));
  return values;
}

}  // namespace spillway
