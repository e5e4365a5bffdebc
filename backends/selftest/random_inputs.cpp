#include "backends/selftest/random_inputs.h"

#include <algorithm>
#include <numeric>

#include "program/memory_layout.h"

namespace spillway {

std::vector<std::byte> RandomInputs::numbers(const Matrix& shape) {
  std::vector<float> values(shape.columns);
  std::vector<std::byte> bytes(shape.bytes());
  for (std::byte* row = bytes.data(); row < bytes.data() + bytes.size(); row += shape.row_bytes()) {
    for (float& value : values) value = static_cast<float>(random_()) * 0x1p-30F - 1;
    shape.precision().quantized()
        ? quantize_row(values, shape.quantization, row)
        : convert_numbers(values.data(), DType::float32, row, shape.type, shape.columns);
  }
  return bytes;
}

std::byte* RandomInputs::upload(std::span<const std::byte> bytes) {
  std::byte* data = buffers_.emplace_back(device_.allocate(std::ssize(bytes))).get();
  device_.upload(Device::Queue::copy, data, bytes.data(), std::ssize(bytes));
  device_.finish(Device::Queue::copy);
  return data;
}

Matrix RandomInputs::matrix(Precision precision, std::int64_t rows, std::int64_t columns) {
  Matrix made{nullptr, precision.type, rows, columns, columns, precision.quantization};
  made.data = upload(numbers(made));
  return made;
}

Matrix RandomInputs::packed(Precision precision, std::int64_t rows, std::int64_t columns) {
  const Bytes bytes = resident_bytes({.rows = rows, .columns = columns}, precision);
  std::byte* const data = buffers_.emplace_back(device_.allocate(bytes)).get();
  const Matrix weights{data, precision.type, rows, columns, columns, precision.quantization, true};
  // One band over and over, so that weights too large for any cache are quick to make.
  Matrix band = weights.row_range(0, std::min(rows, 4 * tile_rows));
  std::vector<std::byte> host = numbers(band);
  band.data = host.data();
  for (std::int64_t first = 0; first < rows; first += band.rows) {
    device_.kernels().pack_weights(band.row_range(0, std::min(band.rows, rows - first)), weights,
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
