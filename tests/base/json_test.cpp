#include "base/json.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace spillway {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Json, ParsesAsTheLibraryDoes) {
  for (const char* text :
       {"1", "[]", R"({"z":1,"a":[{},[2.5,null],{"b":"é"}],"z":-3,"id":12345678901234567890})"}) {
    EXPECT_EQ(parse_json(text, "text").dump(), Json::parse(text).dump());
  }
}

TEST(Json, RefusesDeepNestingAndBadSyntaxByOrigin) {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(parse_json(nested(max_json_depth), "body").is_array());
  EXPECT_THAT([&] { parse_json(nested(max_json_depth + 1), "body"); },
              ThrowsMessage<Refusal>(HasSubstr("body nests deeper than 64")));
  EXPECT_THAT([] { parse_json("{\"a\": \"\xFF", "body"); },
              ThrowsMessage<Refusal>(HasSubstr("body is not valid JSON")));
}

}  // namespace
}  // namespace spillway
