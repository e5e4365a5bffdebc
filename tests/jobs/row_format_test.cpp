#include "jobs/row_format.h"

#include <gmock/gmock.h>

#include <set>

namespace spillway {
namespace {

using Kind = RowFormat::Kind;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

FinishedRow answered(Kind kind, const std::string& line, const std::string& text = "ok") {
  const RowFormat format{.kind = kind};
  const ParsedRow row = format.parse({.index = 2, .line = 3, .text = line});
  const Answer answer{{1, 2},
                      {{.text = text, .tokens = {5}, .finish_reason = FinishReason::length}}};
  return format.finish(row, std::vector(row.requests.size(), answer));
}

TEST(RowFormat, TheInputObjectIsKeptByteForByte) {
  const std::string fields = R"({"id":123456789012345678901234, "x":1.10,"prompt":"\u00e9}")";
  const FinishedRow row = answered(Kind::json, " " + fields + " } ");
  EXPECT_THAT(row.text,
              StartsWith(fields + R"(, "output": {"text":"ok","finish_reason":"length")"));
  EXPECT_TRUE(row.cut);
  EXPECT_FALSE(row.failed());
}

TEST(RowFormat, ATextAnswerStaysOnOneLine) {
  EXPECT_EQ(answered(Kind::text, "hi", "a\nb\\n\r").text, R"(a\nb\\n\r)");
}

TEST(RowFormat, ABlankTextLineAsksNothing) {
  const FinishedRow row = answered(Kind::text, " \t");
  EXPECT_EQ(row.text, "");
  EXPECT_FALSE(row.failed());
}

TEST(RowFormat, AnUnreadableRowGivesOnlyAnErrorThatDoesNotQuoteIt) {
  using namespace std::string_literals;
  for (const std::string& line :
       {"null"s, "[1]"s, R"({"prompt": "secret)"s, R"({"prompt": "secret \ud800"})"s,
        "{\"prompt\": \"secret \xE9\"}"s, "{\"prompt\": \"secret\"}\0x"s,
        std::string(100'000, '[')}) {
    const FinishedRow row = answered(Kind::json, line);
    EXPECT_THAT(row.text, StartsWith(R"({"error": {"line":3,"message":"the line )"));
    EXPECT_THAT(row.text, Not(HasSubstr("secret")));
  }
}

TEST(RowFormat, AnObjectWithABadFieldKeepsItsFields) {
  EXPECT_THAT(answered(Kind::json, "{ }").text, StartsWith(R"({"error": {"line":3,)"));
  const FinishedRow row = answered(Kind::json, R"({"prompt": "a", "max_tokens": "9"})");
  EXPECT_THAT(row.text, StartsWith(R"({"prompt": "a", "max_tokens": "9", "error": )"));
  EXPECT_THAT(row.error, HasSubstr("max_tokens"));
}

TEST(RowFormat, SeedsDifferByRowAndJobUnlessTheRowHasItsOwn) {
  std::set<std::uint64_t> seeds;
  for (const std::uint64_t job_seed : {0, 1}) {
    const RowFormat format{.kind = Kind::json, .defaults = {.seed = job_seed}};
    for (int index = 0; index < 50; ++index) {
      seeds.insert(*format.parse({index, 1, R"({"prompt": "a"})"}).requests[0].seed);
      EXPECT_EQ(format.parse({index, 1, R"({"prompt": "a", "seed": 7})"}).requests[0].seed, 7);
    }
  }
  EXPECT_EQ(seeds.size(), 100);
}

}  // namespace
}  // namespace spillway
