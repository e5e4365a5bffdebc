#include "worker/kernels/cpu/tuned/tuned_kernels.h"

namespace spillway::SPILLWAY_SET {
namespace {

// A panel is multiplied in slabs that stay in the L2 cache while every row of input passes by.
constexpr Bytes slab_row_bytes = 4 * kib;
constexpr Bytes slab_bytes = panel_bytes(slab_row_bytes);
constexpr std::int64_t most_rows = (thread_scratch_bytes - slab_bytes) / (4 * panel_width) / 2;

Floats sigmoid(Floats x) { return 1.0F / (1.0F + exp(-x)); }

// The normal distribution function, from Abramowitz and Stegun's erfc (7.1.26): within 1e-7.
Floats normal_below(Floats x) {
  const Floats z = max(x, -x) * 0.70710678F;
  const Floats t = 1.0F / (1.0F + 0.3275911F * z);
  const Floats series =
      t * (0.254829592F +
           t * (-0.284496736F + t * (1.421413741F + t * (-1.453152027F + t * 1.061405429F))));
  const Floats tail = 0.5F * series * exp(-z * z);
  return x < 0.0F ? tail : 1.0F - tail;
}

[[gnu::always_inline]] inline Floats activate(Activation activation, Floats x) {
  switch (activation) {
    case Activation::none:
      break;
    case Activation::relu:
      return x < 0.0F ? Floats{} : x;
    case Activation::gelu:
      return x * normal_below(x);
    case Activation::gelu_tanh:  // (1 + tanh u) / 2 is sigmoid 2u
      return x * sigmoid(1.59576912F * (x + 0.044715F * x * x * x));
    case Activation::silu:
      return x * sigmoid(x);
  }
  return x;
}

// Turns one row of a panel's sums into output.
void finish_row(const Product& product, std::int64_t row, std::int64_t first, const float* sums) {
  const std::int64_t count = std::min<std::int64_t>(panel_width, product.output.columns - first);
  const Numbers output = numbers(product.output, row, first, count);
  for (std::int64_t at = 0; at < count; at += lanes) {
    auto x = read<Floats>(sums + at);
    if (product.bias) x += numbers(product.bias + first, count).load(at);
    x = activate(product.activation, x);
    if (product.gate.data) x *= numbers(product.gate, row, first, count).load(at);
    if (product.add_to_output) x += output.load(at);
    output.store(at, x);
  }
}

// Bytes [at, at + bytes) of the rows of the panel that starts at `first_row`.
struct Slab {
  const Matrix* weights;
  std::int64_t first_row;
  Bytes at = 0;

  Bytes row_bytes() const { return weights->columns * size_of(weights->type); }
  Bytes bytes() const { return std::min(slab_row_bytes, row_bytes() - at); }
  int rows() const { return std::min<std::int64_t>(panel_width, weights->rows - first_row); }
  bool is_last() const { return at + bytes() == row_bytes(); }
  Slab next() const {
    return is_last() ? Slab{weights, first_row + panel_width}
                     : Slab{weights, first_row, at + slab_row_bytes};
  }

  void pack(std::byte* panel) const {
    std::array<const std::byte*, panel_width> starts;
    for (int row = 0; row < rows(); ++row) starts[row] = weights->at(first_row + row) + at;
    pack_panel(std::span(starts).first(rows()), bytes(), panel);
  }

  // Paged weights come row by row, as the checkpoint has them, and are packed as they are used.
  const std::byte* packed(std::byte* scratch) const {
    if (weights->arranged) return panel_of(*weights, first_row) + at * panel_width;
    pack(scratch);
    return scratch;
  }

  // Fetches this slab in `turns` turns.
  Lookahead lookahead(std::int64_t turns) const {
    if (first_row >= weights->rows) return {};
    const int lines = divide_up(divide_up(bytes(), cache_line) * rows(), std::max(turns, 1L));
    if (weights->arranged) return {packed(nullptr), 1, panel_bytes(bytes()), 0, 0, lines};
    return {weights->at(first_row) + at,
            rows(),
            bytes(),
            weights->stride * size_of(weights->type),
            0,
            lines};
  }
};

void multiply_panel(const Product& product, std::int64_t first_output, std::int64_t first_row,
                    std::int64_t rows, std::byte* scratch) {
  const Matrix& input = product.input;
  const DType type = product.weights.type;
  auto* const partial_sums = reinterpret_cast<float*>(scratch + slab_bytes);
  const std::int64_t tiles = divide_up(rows, tile_height);

  for (Slab slab{&product.weights, first_output}; slab.first_row == first_output;
       slab = slab.next()) {
    const std::byte* panel = slab.packed(scratch);
    // With one tile the panel is a plain stream, which the processor prefetches best by itself.
    Lookahead lookahead = slab.next().lookahead(tiles * slab.bytes() / 4 / words_per_turn);
    if (tiles == 1 && product.weights.arranged) lookahead = {};

    for (std::int64_t tile = 0; tile < tiles; ++tile) {
      // Heights are evened out, since a tile of one or two rows cannot fill the pipeline.
      const std::int64_t row = rows * tile / tiles;
      const int height = static_cast<int>(rows * (tile + 1) / tiles - row);
      const bool only_slab = slab.at == 0 && slab.is_last();
      float* sums = partial_sums + (only_slab ? 0 : row * panel_width);
      multiply_tile({.type = type,
                     .input = input.at(first_row + row, slab.at / size_of(type)),
                     .input_stride = input.stride * size_of(input.type),
                     .rows = height,
                     .inputs = slab.bytes() / size_of(type),
                     .panel = panel,
                     .sums = sums,
                     .sums_stride = panel_width,
                     .add_to_sums = slab.at > 0,
                     .lookahead = &lookahead});
      for (int i = 0; slab.is_last() && i < height; ++i) {
        finish_row(product, first_row + row + i, first_output, sums + i * panel_width);
      }
    }
  }
}

}  // namespace

void TunedKernels::arrange(const Matrix& host_rows, const Matrix& weights, std::int64_t first_row) {
  for (Slab slab{&host_rows, 0}; slab.first_row < host_rows.rows; slab = slab.next()) {
    slab.pack(panel_of(weights, first_row + slab.first_row) + slab.at * panel_width);
  }
}

void TunedKernels::multiply(const Product& product) {
  const std::int64_t rows = product.input.rows;
  const std::int64_t panels = divide_up(product.weights.rows, panel_width);
  // Rows are shared out only when there are too few panels to keep every thread busy.
  const std::int64_t bands =
      std::max(divide_up(rows, most_rows),
               std::min(divide_up(rows, 8 * tile_height), divide_up(2 * pool_.size() - 1, panels)));
  pool_.run(bands * panels, [&](std::int64_t index, int thread) {
    const std::int64_t band = index / panels;
    const std::int64_t first_row = rows * band / bands;
    multiply_panel(product, index % panels * panel_width, first_row,
                   rows * (band + 1) / bands - first_row, scratch(thread));
  });
}

}  // namespace spillway::SPILLWAY_SET
