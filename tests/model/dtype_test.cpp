#include "model/dtype.h"

#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/error.h"

namespace spillway {
namespace {

struct Format {
  DType type;
  int fraction_bits;
  int bias;

  int infinity() const { return (2 * bias + 1) << fraction_bits; }

  // By the format's definition. Infinity's bits give the next power of two, as rounding sees it.
  double value(int bits) const {
    const int exponent = bits >> fraction_bits;
    const int fraction = bits % (1 << fraction_bits) + (exponent > 0 ? 1 << fraction_bits : 0);
    return std::ldexp(fraction, std::max(exponent, 1) - bias - fraction_bits);
  }
};

class HalfTypes : public testing::TestWithParam<Format> {};

INSTANTIATE_TEST_SUITE_P(DType, HalfTypes,
                         testing::Values(Format{DType::float16, 10, 15},
                                         Format{DType::bfloat16, 7, 127}),
                         [](const auto& test) { return std::string(name_of(test.param.type)); });

TEST_P(HalfTypes, WidenEveryValueExactly) {
  const Format format = GetParam();
  std::vector<std::uint16_t> all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  std::vector<float> wide(all.size());
  convert_numbers(all.data(), format.type, wide.data(), DType::float32, std::ssize(all));
  for (const int bits : all) {
    const int size = bits & 0x7fff;
    ASSERT_EQ(std::isnan(wide[bits]), size > format.infinity()) << bits;
    ASSERT_EQ(std::isinf(wide[bits]), size == format.infinity()) << bits;
    ASSERT_EQ(std::signbit(wide[bits]), bits != size) << bits;
    if (size < format.infinity()) {
      ASSERT_EQ(std::abs(wide[bits]), format.value(size)) << bits;
    }
  }
}

TEST_P(HalfTypes, RoundToNearestEvenAroundEveryMidpoint) {
  const Format format = GetParam();
  std::vector<float> wide{INFINITY, -std::numeric_limits<float>::max()};
  std::vector<int> expected{format.infinity(), 0x8000 | format.infinity()};
  for (int bits = 0; bits < format.infinity(); ++bits) {
    const auto middle = static_cast<float>((format.value(bits) + format.value(bits + 1)) / 2);
    wide.insert(wide.end(), {static_cast<float>(format.value(bits)), std::nextafter(middle, 0.0F),
                             middle, -middle, std::nextafter(middle, INFINITY)});
    const int even = bits + bits % 2;
    expected.insert(expected.end(), {bits, bits, even, 0x8000 | even, bits + 1});
  }
  std::vector<std::uint16_t> narrow(wide.size());
  convert_numbers(wide.data(), DType::float32, narrow.data(), format.type, std::ssize(wide));
  for (std::size_t i = 0; i < wide.size(); ++i) ASSERT_EQ(narrow[i], expected[i]) << wide[i];
}

TEST_P(HalfTypes, KeepANaNWhoseOnlyBitIsRoundedAway) {
  const auto nan = std::bit_cast<float>(0x7f800001);
  std::uint16_t narrow = 0;
  convert_numbers(&nan, DType::float32, &narrow, GetParam().type, 1);
  EXPECT_GT(narrow & 0x7fff, GetParam().infinity());
}

TEST(DType, ParsesItsOwnNamesOnly) {
  for (const DType type : {DType::float32, DType::bfloat16, DType::float16}) {
    EXPECT_EQ(parse_dtype(name_of(type)), type);
  }
  EXPECT_THAT([] { parse_dtype("half"); },
              testing::ThrowsMessage<Refusal>(testing::HasSubstr("'half'")));
}

}  // namespace
}  // namespace spillway
