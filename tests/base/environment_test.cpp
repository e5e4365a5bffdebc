#include "base/environment.h"

#include <gtest/gtest.h>

#include <cstdlib>

#include "base/error.h"

namespace spillway {
namespace {

TEST(UserFolder, AnEmptyVariableCountsAsUnset) {
  const std::string home = first_variable({"HOME"});
  const auto folder_with = [](const char* named, const char* given_home) {
    setenv("SPILLWAY_TEST_FOLDER", named, 1);
    setenv("HOME", given_home, 1);
    return user_folder("SPILLWAY_TEST_FOLDER", ".usual");
  };
  EXPECT_EQ(folder_with("/named", "/home"), "/named");
  EXPECT_EQ(folder_with("", "/home"), "/home/.usual");
  EXPECT_EQ(folder_with("", ""), "");  // and not a folder below the working one
  setenv("HOME", home.c_str(), 1);
}

TEST(SecondsVariable, TakesOnlyANumberInRange) {
  const auto seconds = [](const char* text) {
    setenv("SPILLWAY_TEST_SECONDS", text, 1);
    return seconds_variable("SPILLWAY_TEST_SECONDS", 15, 2).count();
  };
  EXPECT_EQ(seconds(""), 15);
  EXPECT_EQ(seconds("2.5"), 2.5);
  for (const char* text : {"1", "-3", "3s", "soon", "nan", "inf"}) {
    EXPECT_THROW(seconds(text), Refusal) << text;
  }
}

}  // namespace
}  // namespace spillway
