#include "backends/selftest/kernel_selftest.h"

#include <array>
#include <cmath>

#include "backends/selftest/random_inputs.h"
#include "backends/selftest/sampler_selftest.h"

namespace spillway {
namespace {

constexpr DType float32 = DType::float32;
using Result = std::vector<float>;

Matrix weights(RandomInputs& random, Precision precision, int rows, int columns) {
  if (random.between(0, 1)) return random.packed(precision, rows, columns);
  return random.matrix(precision, rows + 1, columns).row_range(1, rows);  // unaligned, as in a file
}

template <Quantization Kind>
Result test_matmul(Kernels& kernels, RandomInputs& random, DType type) {
  const int rows = random.between(1, random.between(0, 1) ? 7 : 120);
  const int inputs = random.between(1, random.between(0, 1) ? 80 : 8000);
  const int outputs = random.between(1, 200);
  const Matmul op{
      .input = random.matrix(kernels.operand_type(type), rows, inputs),
      .weights = weights(random, {type, Kind}, outputs, inputs),
      .bias = random.between(0, 1) ? random.vector(outputs) : nullptr,
      .activation = static_cast<Activation>(random.between(0, static_cast<int>(Activation::silu))),
      .gate = random.between(0, 1) ? random.matrix(float32, rows, outputs) : Matrix{},
      .add_to_output = random.between(0, 1) == 1,
      .output = random.matrix(float32, rows, outputs + 3).column_range(0, outputs)};
  kernels.matmul(op);
  return random.read(op.output);
}

// With nothing to add, which a GPU sums straight into the output.
Result test_plain_matmul(Kernels& kernels, RandomInputs& random, DType type) {
  const Matrix input =
      random.matrix(kernels.operand_type(type), random.between(1, 9), random.between(1, 300));
  const int outputs = random.between(2, 90);
  const Matrix all = random.matrix(float32, input.rows, outputs + 3);
  kernels.matmul({.input = input,
                  .weights = weights(random, type, outputs, static_cast<int>(input.columns)),
                  .output = all.column_range(2, outputs)});
  return random.read(all);
}

Result test_gather(Kernels& kernels, RandomInputs& random, DType type) {
  const int rows = random.between(1, 200);
  const int columns = random.between(1, 300);
  const auto kind = static_cast<Quantization>(random.between(0, 2));
  const Gather gather{weights(random, {type, kind}, rows, columns), random.shuffled(rows), 1.5F,
                      random.between(0, 1) == 1, random.matrix(float32, rows, columns)};
  kernels.gather(gather);
  return random.read(gather.output);
}

// Adds an expert's weighted results to some rows of the output.
Result test_scatter(Kernels& kernels, RandomInputs& random, DType /*type*/) {
  const int output_rows = random.between(1, 200);
  const int rows = random.between(1, output_rows);
  const int columns = random.between(1, 300);
  const Gather gather{.from = random.matrix(float32, rows, columns),
                      .add_to_output = true,
                      .output = random.matrix(float32, output_rows, columns),
                      .output_rows = random.shuffled(output_rows),
                      .row_scales = random.vector(rows)};
  kernels.gather(gather);
  return random.read(gather.output);
}

Result test_normalization(Kernels& kernels, RandomInputs& random, DType /*type*/) {
  const int width = random.between(4, 300);
  const Matrix x = random.matrix(float32, random.between(1, 90), width * random.between(1, 3));
  const bool rms = random.between(0, 1) == 1;
  kernels.normalize({x, width, rms ? Norm::Kind::rms : Norm::Kind::layer, 0.01F,
                     random.vector(width), rms ? nullptr : random.vector(width), x});
  return random.read(x);
}

Result test_rope(Kernels& kernels, RandomInputs& random, DType /*type*/) {
  const int head_size = 2 * random.between(1, 70);
  const Matrix x = random.matrix(float32, random.between(1, 90), head_size * random.between(1, 5));
  kernels.rope(x, random.matrix(float32, x.rows, head_size));
  return random.read(x);
}

Result test_attention(Kernels& kernels, RandomInputs& random, DType type) {
  const int unit = random.between(0, 1) ? 8 : 1;  // flash attention takes multiples of 8
  const int head_size = unit * random.between(1, (random.between(0, 1) ? 24 : 256) / unit);
  const int kv_heads = random.between(1, 3);
  const int heads = kv_heads * random.between(1, 3);
  std::vector<QueryGroup> groups;
  int rows = 0;
  int slots = 0;
  for (const int max_keys : {20, 600, 70}) {
    const int keys = random.between(1, max_keys);
    const int queries = random.between(0, 1) ? 1 : random.between(1, std::min(keys, 210));
    groups.push_back({rows, queries, keys - queries, slots, keys});
    rows += queries;
    slots += keys;
  }
  const int cached = 2 * kv_heads * head_size;
  const bool causal = random.between(0, 1) == 1;
  // A bias that is all margin on each side of a short slope.
  const Matrix bias = random.matrix(float32, heads, 2 * (flat_bias_margin + 5) + 1);
  for (int column = 1; column < flat_bias_margin; ++column) {
    const std::int64_t last = bias.columns - 1;
    kernels.gather({.from = bias.column_range(0, 1), .output = bias.column_range(column, 1)});
    kernels.gather(
        {.from = bias.column_range(last, 1), .output = bias.column_range(last - column, 1)});
  }
  const Attend attend{
      .queries = random.matrix(float32, rows, heads * head_size),
      .cache = {random.matrix(type, slots, cached).data, type, slots, kv_heads, head_size},
      .groups = &groups,
      .slots = random.shuffled(slots),
      .scale = 6 / std::sqrt(static_cast<float>(head_size)),
      .causal = causal,
      .window = causal && random.between(0, 1) ? random.between(1, 300) : 0,
      .distance_bias = random.between(0, 1) ? bias : Matrix{},
      .output = random.matrix(kernels.operand_type(type), rows, heads * head_size)};
  kernels.store_kv(random.matrix(float32, slots, cached), attend.slots, attend.cache);
  kernels.attend(attend);
  return random.read(attend.output);
}

// The largest difference, as a share of the largest value.
double error_between(const Result& tested, const Result& reference) {
  double difference = 0;
  double largest = 0;
  for (std::size_t i = 0; i < reference.size(); ++i) {
    if (!std::isfinite(tested[i])) return INFINITY;
    difference = std::max<double>(difference, std::abs(tested[i] - reference[i]));
    largest = std::max<double>(largest, std::abs(reference[i]));
  }
  return difference / largest;
}

}  // namespace

std::vector<KernelCheck> compare_kernels(Device& tested, Device& reference, DType type,
                                         std::uint32_t seed) {
  // Float32 sums of n terms in different orders differ by about √n · 2⁻²⁴. Attention in bfloat16
  // also rounds its queries, weights and output, and a quantised matmul its input, each by 2⁻⁸.
  constexpr double reordered = 2e-5;
  constexpr double rounded = 4.0 / 256;
  const bool rounds = tested.kernels().operand_type(type) != float32;
  // Tensor cores cut sums short instead of rounding them, so there the errors add up.
  const bool on_gpu = !tested.shares_host_memory();
  // In a float16 run they also take their inputs as float16, which rounds by 2⁻¹¹.
  const double narrowed = on_gpu && type == DType::float16 ? rounded / 8 : reordered;
  const double summed = rounds && on_gpu ? 10 * reordered : narrowed;
  struct Test {
    const char* name;
    Result (*run)(Kernels&, RandomInputs&, DType);
    double tolerance;
  };
  const std::array tests{Test{"matmul", test_matmul<Quantization::none>, summed},
                         Test{"plain matmul", test_plain_matmul, summed},
                         Test{"int8 matmul", test_matmul<Quantization::int8>, rounded},
                         Test{"int4 matmul", test_matmul<Quantization::int4>, rounded},
                         Test{"gather", test_gather, reordered},
                         Test{"scatter", test_scatter, reordered},
                         Test{"norm", test_normalization, reordered},
                         Test{"rope", test_rope, reordered},
                         Test{"attention", test_attention, rounds ? rounded : narrowed}};
  std::vector<KernelCheck> checks;
  for (const Test& test : tests) {
    const auto run_on = [&](Device& device) {
      RandomInputs random(device, seed * 2654435761U);
      return test.run(device.kernels(), random, type);
    };
    checks.push_back({test.name, error_between(run_on(tested), run_on(reference)), test.tolerance});
  }
  if (tested.sampler()) checks.push_back(compare_samples(tested, seed));
  return checks;
}

}  // namespace spillway
