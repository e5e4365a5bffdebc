#include "backends/cpu/tuned/quantized.h"

namespace spillway::SPILLWAY_SET {
namespace {

using Ints [[gnu::vector_size(4 * lanes)]] = std::int32_t;
using Codes [[gnu::vector_size(lanes)]] = std::int8_t;

// Adds the products of each word's four unsigned codes and four signed inputs.
template <Quantization Kind>
[[gnu::always_inline]] inline Ints add_products(Ints sums, Words codes, Words inputs) {
#if SPILLWAY_LANES == 16
  return Ints(_mm512_dpbusd_epi32(__m512i(sums), __m512i(codes), __m512i(inputs)));
#else
  const auto products = [inputs](Words part) {
    return Ints(_mm256_madd_epi16(_mm256_maddubs_epi16(__m256i(part), __m256i(inputs)),
                                  _mm256_set1_epi16(1)));
  };
  if constexpr (Kind == Quantization::int4) return sums + products(codes);
  // Pairs are summed in 16 bits, which whole bytes would overflow.
  return sums + products(codes & 0x7F7F7F7FU) + products(codes & 0x80808080U);
#endif
}

template <Quantization Kind>
[[gnu::always_inline]] inline Words codes_of(Words words, int group) {
  return Kind == Quantization::int8 ? words : (words >> 4U * group) & 0x0F0F0F0FU;
}

template <Quantization Kind>
[[gnu::always_inline]] inline Floats scales_of(Words words, int group) {
  return Floats(Kind == Quantization::int8 ? words : group ? words & 0xFFFF0000U : words << 16U);
}

template <Quantization Kind, int Rows>
[[gnu::always_inline]] inline void add_group(const std::byte* input, Bytes stride,
                                             const std::byte* block, int group, float* sums) {
  Ints exact[Rows][panel_vectors];
#pragma GCC unroll 24
  for (int i = 0; i < Rows * panel_vectors; ++i) {
    const int row = i / panel_vectors;
    exact[row][i % panel_vectors] = Ints(splat_word(read<InputGroup>(input + row * stride).offset));
  }
  for (int word = 0; word < block_format(Kind).group_size() / 4; ++word) {
    Words codes[panel_vectors];
#pragma GCC unroll 4
    for (int v = 0; v < panel_vectors; ++v) {
      const std::byte* at = block + (1 + word) * word_row_bytes + v * sizeof(Words);
      codes[v] = codes_of<Kind>(read<Words>(at), group);
    }
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const Words four =
          splat_word(read<std::uint32_t>(input + row * stride + sizeof(InputGroup) + 4 * word));
#pragma GCC unroll 4
      for (int v = 0; v < panel_vectors; ++v) {
        exact[row][v] = add_products<Kind>(exact[row][v], codes[v], four);
      }
    }
  }
  Floats scales[panel_vectors];
#pragma GCC unroll 4
  for (int v = 0; v < panel_vectors; ++v) {
    scales[v] = scales_of<Kind>(read<Words>(block + v * sizeof(Words)), group);
  }
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
    const Floats input_scale = splat(read<InputGroup>(input + row * stride).scale);
#pragma GCC unroll 4
    for (int v = 0; v < panel_vectors; ++v) {
      float* sum = sums + row * panel_width + v * lanes;
      write(sum, multiply_add(__builtin_convertvector(exact[row][v], Floats),
                              scales[v] * input_scale, read<Floats>(sum)));
    }
  }
  asm volatile("" ::: "memory");  // or the compiler keeps a second copy of the sums on the stack
}

template <Quantization Kind, int Rows>
void multiply_blocks(const Tile& tile) {
  constexpr BlockFormat format = block_format(Kind);
  const Bytes stride = tile.input_stride;
  const std::byte* input = tile.input;
  const std::byte* block = tile.panel;
  float* const sums = tile.sums;
  for (int i = 0; !tile.add_to_sums && i < Rows * panel_vectors; ++i)
    write(sums + i * lanes, Floats{});

  Lookahead lookahead = *tile.lookahead;
  for (std::int64_t left = tile.inputs; left > 0; left -= format.numbers) {
#pragma GCC unroll 2
    for (int group = 0; group < format.groups; ++group) {
      lookahead.advance();
      for (Bytes at = 0; at < format.group_size(); at += cache_line) {
        fetch_next_tile<Rows>(input + at, stride);
      }
      add_group<Kind, Rows>(input, stride, block, group, sums);
      input += sizeof(InputGroup) + format.group_size();
    }
    block += format.bytes() * panel_width;
  }
  *tile.lookahead = lookahead;
}

template <Quantization Kind>
constexpr std::array by_height = {multiply_blocks<Kind, 1>, multiply_blocks<Kind, 2>,
                                  multiply_blocks<Kind, 3>, multiply_blocks<Kind, 4>,
                                  multiply_blocks<Kind, 5>, multiply_blocks<Kind, 6>};

template <Quantization Kind>
void quantize_groups(Numbers row, std::byte* into) {
  constexpr BlockFormat format = block_format(Kind);
  constexpr int vectors = format.group_size() / lanes;
  for (std::int64_t first = 0; first < round_up(row.count, format.numbers);
       first += format.group_size(), into += sizeof(InputGroup) + format.group_size()) {
    Floats x[vectors];
    Floats furthest{};
    Floats poison{};  // NaN if any input is not finite, which `max` would lose
#pragma GCC unroll 16
    for (int v = 0; v < vectors; ++v) {
      x[v] = first + v * lanes < row.count ? row.load(first + v * lanes) : Floats{};
      furthest = max(furthest, max(x[v], -x[v]));
      poison = multiply_add(x[v], Floats{}, poison);
    }
    const float scale = max_lanes(furthest) / 127;
    const float factor = scale > std::numeric_limits<float>::min() ? 1 / scale : 0;
    Floats total = poison;
#pragma GCC unroll 16
    for (int v = 0; v < vectors; ++v) {
      const auto codes = Ints(WIDE(cvtps_epi32)(x[v] * factor));
      total += __builtin_convertvector(codes, Floats);
      write(into + sizeof(InputGroup) + v * lanes, __builtin_convertvector(codes, Codes));
    }
    const float sum = sum_lanes(total);
    write(into, std::isnan(sum) ? InputGroup{sum, 0}
                                : InputGroup{scale, -format.zero * static_cast<int>(sum)});
  }
}

template <Quantization Kind>
void dequantize_blocks(const std::byte* block, std::int64_t columns, float* into) {
  constexpr BlockFormat format = block_format(Kind);
  for (; columns > 0; columns -= format.numbers, block += format.bytes()) {
    for (int group = 0; group < format.groups; ++group) {
      const Floats scale = scales_of<Kind>(splat_word(read<std::uint32_t>(block)), group);
      for (int at = 0; at < format.group_size(); at += lanes, into += lanes) {
        const auto bytes = Words(__builtin_convertvector(read<Codes>(block + 4 + at), Ints));
        const Ints codes = Ints(codes_of<Kind>(bytes & 0xFFU, group)) - format.zero;
        write(into, __builtin_convertvector(codes, Floats) * scale);
      }
    }
  }
}

}  // namespace

using enum Quantization;

void quantize_inputs(Numbers row, Quantization quantization, std::byte* into) {
  (quantization == int8 ? quantize_groups<int8> : quantize_groups<int4>)(row, into);
}

void matmul_quantized_tile(const Tile& tile, Quantization quantization) {
  (quantization == int8 ? by_height<int8> : by_height<int4>)[tile.rows - 1](tile);
}

void dequantize_row(const std::byte* row, Quantization quantization, std::int64_t columns,
                    float* into) {
  (quantization == int8 ? dequantize_blocks<int8> : dequantize_blocks<int4>)(row, columns, into);
}

}  // namespace spillway::SPILLWAY_SET
