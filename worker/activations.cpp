#include "worker/activations.h"

#include <utility>

namespace spillway {
namespace {

constexpr auto compute = Device::Queue::compute;
constexpr Bytes number_bytes = sizeof(float);

}  // namespace

Matrix Activations::unload(Side side, std::int64_t rows, std::byte* into) const {
  const std::int64_t numbers = buffer_ ? on_device(side) : std::ssize(on_host(side));
  const Matrix stream{into, DType::float32, rows, rows ? numbers / rows : 0};
  if (numbers == 0) return stream;
  if (buffer_) {
    const Matrix from{place_of(side), DType::float32, rows, stream.columns};
    device_.kernels().gather({.from = from, .output = stream});
  } else {
    device_.upload(compute, into, on_host(side).data(), stream.bytes());
  }
  return stream;
}

void Activations::load(Side side, const Matrix& stream) {
  const std::int64_t numbers = stream.rows * stream.columns;
  if (buffer_) {
    on_device(side) = numbers;
    const Matrix to{place_of(side), DType::float32, stream.rows, stream.columns};
    device_.kernels().gather({.from = stream, .output = to});
  } else {
    on_host(side).resize(numbers);
    device_.download(on_host(side).data(), stream.data, stream.bytes());
  }
}

void Activations::move_to_device() {
  for (const Side side : {Side::encoder, Side::decoder}) {
    if (on_host(side).empty()) continue;
    const std::vector<float>& values = uploading_.emplace_back(std::exchange(on_host(side), {}));
    on_device(side) = std::ssize(values);
    device_.upload(compute, place_of(side), values.data(), on_device(side) * number_bytes);
  }
}

void Activations::move_to_host() {
  for (const Side side : {Side::encoder, Side::decoder}) {
    if (on_device(side) == 0) continue;
    on_host(side).resize(on_device(side));
    device_.download(on_host(side).data(), place_of(side), on_device(side) * number_bytes);
  }
  device_.finish(compute);
  message_.encoder_on_device = message_.decoder_on_device = 0;
}

std::vector<float>& Activations::on_host(Side side) const {
  return side == Side::encoder ? message_.encoder : message_.decoder;
}

std::int64_t& Activations::on_device(Side side) const {
  return side == Side::encoder ? message_.encoder_on_device : message_.decoder_on_device;
}

std::byte* Activations::place_of(Side side) const {
  return buffer_ + (side == Side::encoder ? 0 : message_.encoder_on_device * number_bytes);
}

}  // namespace spillway
