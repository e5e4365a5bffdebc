#include "base/size.h"

#include <gmock/gmock.h>

#include "base/error.h"

namespace spillway {
namespace {

TEST(Size, CountsBytesInEverySpelling) {
  for (const char* text : {"1GB", "1gb", "1Gb", "1G", "1 GB", "1000MB", "1000000000"}) {
    EXPECT_EQ(parse_size(text), 1'000'000'000) << text;
  }
  EXPECT_EQ(parse_size("0.5GiB"), 512 * mib);
  EXPECT_EQ(parse_size("10 GiB"), 10 * gib);
  EXPECT_EQ(parse_size("1TB"), 1'000'000'000'000);
  EXPECT_EQ(parse_size("0"), 0);
}

TEST(Size, RefusesWhatIsNotASizeByName) {
  for (const char* text : {"GiB", "-1GB", "1MiBGiB", "", "1XB", "1iB", "inf", "nan", "9999999PB"}) {
    EXPECT_THAT([&] { parse_size(text); },
                testing::ThrowsMessage<Refusal>(testing::HasSubstr(fmt::format("'{}'", text))));
  }
}

TEST(Size, PrintsBinaryUnits) {
  EXPECT_EQ(format_size(12), "12 B");
  EXPECT_EQ(format_size(7 * gib), "7.00 GiB");
  EXPECT_EQ(format_size(120 * mib), "120.0 MiB");
}

}  // namespace
}  // namespace spillway
