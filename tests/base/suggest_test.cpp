#include "base/suggest.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

namespace spillway {
namespace {

const std::vector<std::string> names = {"--draft",      "--to",         "--port", "--input",
                                        "--max-tokens", "--max-memory", "name",   "run"};

TEST(Suggest, AMisspellingFindsItsName) {
  EXPECT_EQ(nearest_name("rnu", names), "run");
  EXPECT_EQ(nearest_name("--inptu", names), "--input");
  EXPECT_EQ(nearest_name("--max-tokns", names), "--max-tokens");
  EXPECT_EQ(nearest_name("-MAX_MEMORY", names), "--max-memory");
  EXPECT_EQ(did_you_mean("nmae", names), "; did you mean 'name'?");
}

TEST(Suggest, AnotherWordGetsNoSuggestion) {
  for (const char* word : {"--chat", "--lora", "ram", "--go", "--max-length", "--", ""}) {
    EXPECT_EQ(did_you_mean(word, names), "") << word;
  }
  EXPECT_EQ(nearest_name(std::string(1 << 20, 'n'), names), "");
}

}  // namespace
}  // namespace spillway
