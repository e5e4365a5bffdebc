#include "backends/cpu/tuned/tuned_kernels.h"

namespace spillway::SPILLWAY_SET {
namespace {

// A panel is multiplied in slabs that stay in the L2 cache while every row of input passes by.
constexpr Bytes slab_row_bytes = 4 * kib;
constexpr Bytes slab_bytes = panel_bytes(slab_row_bytes);
constexpr std::int64_t max_rows = (thread_scratch_bytes - slab_bytes) / (4 * panel_width) / 2;
// Rereading prepacked weights is cheaper than rereading inputs that have left the CPU cache.
constexpr std::int64_t cached_rows = 64L * tile_height;
// Smaller matrices may stay in the CPU cache from one step to the next.
constexpr Bytes min_streamed_bytes = 2 * mib;

Floats sigmoid(Floats x) { return 1.0F / (1.0F + exp(-x)); }

// The normal CDF, from Abramowitz and Stegun's erfc (7.1.26): within 1e-7.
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

// A tile's output is a short run in each of several rows, which the hardware prefetcher misses.
void fetch_runs(const Matrix& matrix, std::int64_t first_row, int rows, std::int64_t first) {
  for (int row = 0; matrix.data && row < rows; ++row) {
    const std::byte* run = matrix.at(first_row + row, first);
    for (Bytes at = 0; at < panel_width * size_of(matrix.type); at += cache_line) {
      __builtin_prefetch(run + at, 0, 2);
    }
  }
}

// Turns a tile's sums into output.
void finish_tile(const Matmul& given, std::int64_t first_row, std::int64_t first,
                 const Tile& tile) {
  const std::int64_t count = std::min<std::int64_t>(panel_width, given.output.columns - first);
  // Copies, since a store through std::byte* might change anything else.
  const Activation activation = given.activation;
  const bool add = given.add_to_output;
  const Numbers bias = numbers(given.bias ? given.bias + first : nullptr, count);
  for (int row = 0; row < tile.rows; ++row) {
    const float* sums = tile.sums + row * panel_width;
    const Numbers output = numbers(given.output, first_row + row, first, count);
    const Numbers gate =
        given.gate.data ? numbers(given.gate, first_row + row, first, count) : Numbers{};
    for (std::int64_t at = 0; at < count; at += lanes) {
      auto x = read<Floats>(sums + at);
      if (bias.data) x += bias.load(at);
      x = activate(activation, x);
      if (gate.data) x *= gate.load(at);
      if (add) x += output.load(at);
      output.store(at, x);
    }
  }
}

// Bytes [at, at + bytes) of the rows of the panel that starts at `first_row`.
struct Slab {
  const Matrix* weights;
  std::int64_t first_row;
  Bytes row_bytes = weights->row_bytes();
  // Whole blocks, and whole vectors of bytes.
  Bytes max_bytes =
      weights->precision().quantized()
          ? slab_row_bytes - slab_row_bytes % (16 * block_format(weights->quantization).bytes())
          : slab_row_bytes;
  Bytes at = 0;

  Bytes bytes() const { return std::min(max_bytes, row_bytes - at); }
  int rows() const { return std::min<std::int64_t>(panel_width, weights->rows - first_row); }
  bool is_last() const { return at + max_bytes >= row_bytes; }
  Slab next() const {
    return {weights, first_row + (is_last() ? panel_width : 0), row_bytes, max_bytes,
            is_last() ? 0 : at + max_bytes};
  }

  void pack(std::byte* panel) const {
    const std::byte* const start = weights->at(first_row) + at;
    const Bytes stride = weights->stride_bytes();
    std::array<const std::byte*, panel_width> starts;
    for (int row = 0; row < rows(); ++row) starts[row] = start + row * stride;
    pack_panel(std::span(starts).first(rows()), bytes(), panel);
  }

  // Paged weights come row by row, as the checkpoint has them, and are packed as they are used.
  const std::byte* packed(std::byte* scratch) const {
    if (weights->packed) return panel_of(*weights, first_row) + at * panel_width;
    pack(scratch);
    return scratch;
  }

  // Prefetches this slab over `iterations` loop iterations.
  Lookahead lookahead(std::int64_t iterations) const {
    if (first_row >= weights->rows) return {};
    const int lines = divide_up(divide_up(bytes(), cache_line) * rows(), std::max(iterations, 1L));
    if (weights->packed) return {packed(nullptr), 1, panel_bytes(bytes()), 0, 0, lines};
    return {weights->at(first_row) + at, rows(), bytes(), weights->stride_bytes(), 0, lines};
  }
};

// What a slab covers of each input row.
struct Reach {
  Bytes input_offset;
  std::int64_t inputs;
  std::int64_t iterations;  // of a Lookahead, in one tile
};

Reach reach_of(const Slab& slab, DType operand) {
  if (slab.weights->precision().quantized()) {
    const BlockFormat format = block_format(slab.weights->quantization);
    const std::int64_t blocks = slab.bytes() / format.bytes();
    return {slab.at / format.bytes() * input_block_bytes(format), blocks * format.numbers,
            blocks * format.groups};
  }
  const Bytes size = size_of(slab.weights->type);
  return {slab.at / size * size_of(operand), slab.bytes() / size,
          slab.bytes() / 4 / words_per_turn};
}

void multiply_panel(const Matmul& op, Inputs inputs, std::int64_t first_output,
                    std::int64_t first_row, std::int64_t rows, std::byte* scratch) {
  const Matrix& weights = op.weights;
  auto* const partial_sums = reinterpret_cast<float*>(scratch + slab_bytes);
  const std::int64_t tiles = divide_up(rows, tile_height);

  for (Slab slab{&weights, first_output}; slab.first_row == first_output; slab = slab.next()) {
    const std::byte* panel = slab.packed(scratch);
    const Reach reach = reach_of(slab, op.input.type);
    // With one tile the panel is read sequentially, so the next slab needs no prefetching.
    const bool once = tiles == 1 && weights.packed;
    Lookahead lookahead = once ? Lookahead{} : slab.next().lookahead(tiles * reach.iterations);
    const bool only_slab = slab.at == 0 && slab.is_last();

    for (std::int64_t index = 0, row = 0; index < tiles; ++index) {
      // Heights are evened out, since a tile of one or two rows cannot fill the pipeline.
      const int height = static_cast<int>(rows / tiles + (index < rows % tiles ? 1 : 0));
      const Tile tile{.type = weights.type,
                      .input = inputs.data + (first_row + row) * inputs.stride + reach.input_offset,
                      .input_stride = inputs.stride,
                      .rows = height,
                      .inputs = reach.inputs,
                      .panel = panel,
                      .sums = partial_sums + (only_slab ? 0 : row * panel_width),
                      .sums_stride = panel_width,
                      .add_to_sums = slab.at > 0,
                      .lookahead = &lookahead,
                      .streams = once && weights.bytes() >= min_streamed_bytes};
      if (slab.is_last()) {
        fetch_runs(op.output, first_row + row, height, first_output);
        fetch_runs(op.gate, first_row + row, height, first_output);
      }
      weights.precision().quantized() ? matmul_quantized_tile(tile, weights.quantization)
                                      : matmul_tile(tile);
      if (slab.is_last()) finish_tile(op, first_row + row, first_output, tile);
      row += height;
    }
  }
}

}  // namespace

void TunedKernels::pack_weights(const Matrix& host_rows, const Matrix& weights,
                                std::int64_t first_row) {
  for (Slab slab{&host_rows, 0}; slab.first_row < host_rows.rows; slab = slab.next()) {
    slab.pack(panel_of(weights, first_row + slab.first_row) + slab.at * panel_width);
  }
}

Inputs TunedKernels::inputs_of(const Matmul& op) {
  const Matrix& input = op.input;
  if (!op.weights.precision().quantized()) return {input.data, input.stride_bytes()};
  const BlockFormat format = block_format(op.weights.quantization);
  const Bytes stride = divide_up(input.columns, format.numbers) * input_block_bytes(format);
  if (op.same_input) return {quantized_inputs_.get(), stride};
  if (quantized_capacity_ < input.rows * stride) {
    quantized_capacity_ = input.rows * stride;
    quantized_inputs_ = allocate_pages(quantized_capacity_);
  }
  for_each_row(input, [&](std::int64_t row, int /*thread*/) {
    quantize_inputs(numbers(input, row, 0, input.columns), op.weights.quantization,
                    quantized_inputs_.get() + row * stride);
  });
  return {quantized_inputs_.get(), stride};
}

void TunedKernels::matmul(const Matmul& op) {
  const Inputs inputs = inputs_of(op);
  const std::int64_t rows = op.input.rows;
  const std::int64_t panels = divide_up(op.weights.rows, panel_width);
  // Rows are split among threads only when there are too few panels to balance them.
  const std::int64_t threads = pool_.size();
  const std::int64_t even = panels < 4 * threads ? threads / std::gcd(panels, threads) : 1;
  const std::int64_t bands = std::max(divide_up(rows, op.weights.packed ? cached_rows : max_rows),
                                      std::min(divide_up(rows, 8 * tile_height), even));
  pool_.run(bands * panels, [&](std::int64_t index, int thread) {
    const std::int64_t band = index / panels;
    const std::int64_t first_row = rows * band / bands;
    multiply_panel(op, inputs, index % panels * panel_width, first_row,
                   rows * (band + 1) / bands - first_row, scratch(thread));
  });
}

}  // namespace spillway::SPILLWAY_SET
