#include "backends/cpu/tuned/tuned_kernels.h"

namespace spillway::SPILLWAY_SET {
namespace {

Numbers row_of(const Matrix& matrix, std::int64_t row, std::byte* scratch) {
  std::byte* data = matrix.at(row);
  if (matrix.packed) {
    data = scratch;
    const std::byte* words = panel_of(matrix, row) + row % panel_width * 4;
    for (Bytes at = 0, end = matrix.row_bytes(); at < end; at += 4) {
      std::memcpy(data + at, words + at * panel_width, 4);
    }
  }
  if (!matrix.precision().quantized()) return {data, matrix.type, matrix.columns};
  auto* values = reinterpret_cast<float*>(scratch + thread_scratch_bytes / 2);
  dequantize_row(data, matrix.quantization, matrix.columns, values);
  return numbers(values, matrix.columns);
}

void normalize_run(const Normalization& how, Numbers input, Numbers output) {
  const std::int64_t width = how.width;
  float mean = 0;
  if (how.kind == Norm::Kind::layer) {
    Floats sums{};
    for (std::int64_t at = 0; at < width; at += lanes) sums += input.load(at);
    mean = sum_lanes(sums) / static_cast<float>(width);
  }
  Floats squares{};
  for (std::int64_t at = 0; at < width; at += lanes) {
    const Floats x =
        lane_numbers() < static_cast<float>(width - at) ? input.load(at) - mean : Floats{};
    squares = multiply_add(x, x, squares);
  }
  const float gain = 1 / std::sqrt(sum_lanes(squares) / static_cast<float>(width) + how.epsilon);
  for (std::int64_t at = 0; at < width; at += lanes) {
    const Floats bias = how.bias ? numbers(how.bias, width).load(at) : Floats{};
    const Floats scale = numbers(how.scale, width).load(at);
    output.store(at, multiply_add((input.load(at) - mean) * gain, scale, bias));
  }
}

}  // namespace

void TunedKernels::gather(const Gather& gather) {
  for_each_row(gather.output_rows ? gather.from : gather.output, [&](std::int64_t row, int thread) {
    const Numbers from = row_of(gather.from, gather.rows ? gather.rows[row] : row, scratch(thread));
    const Numbers to = numbers(gather.output, gather.output_rows ? gather.output_rows[row] : row, 0,
                               gather.output.columns);
    const float scale = gather.row_scales ? gather.scale * gather.row_scales[row] : gather.scale;
    for (std::int64_t at = 0; at < to.count; at += lanes) {
      const Floats before = gather.add_to_output ? to.load(at) : Floats{};
      to.store(at, multiply_add(from.load(at), splat(scale), before));
    }
  });
}

void TunedKernels::normalize(const Normalization& normalization) {
  const std::int64_t width = normalization.width;
  for_each_row(normalization.input, [&](std::int64_t row, int /*thread*/) {
    for (std::int64_t first = 0; first < normalization.input.columns; first += width) {
      normalize_run(normalization, numbers(normalization.input, row, first, width),
                    numbers(normalization.output, row, first, width));
    }
  });
}

void TunedKernels::rope(const Matrix& heads, const Matrix& cos_sin) {
  const std::int64_t half = cos_sin.columns / 2;
  for_each_row(heads, [&](std::int64_t row, int /*thread*/) {
    const Numbers cosines = numbers(cos_sin, row, 0, half);
    const Numbers sines = numbers(cos_sin, row, half, half);
    for (std::int64_t first = 0; first < heads.columns; first += 2 * half) {
      const Numbers xs = numbers(heads, row, first, half);
      const Numbers ys = numbers(heads, row, first + half, half);
      for (std::int64_t at = 0; at < half; at += lanes) {
        const Floats x = xs.load(at);
        const Floats y = ys.load(at);
        xs.store(at, multiply_add(x, cosines.load(at), -y * sines.load(at)));
        ys.store(at, multiply_add(y, cosines.load(at), x * sines.load(at)));
      }
    }
  });
}

std::unique_ptr<Kernels> make_kernels(ThreadPool& pool) {
  return std::make_unique<TunedKernels>(pool);
}

}  // namespace spillway::SPILLWAY_SET
