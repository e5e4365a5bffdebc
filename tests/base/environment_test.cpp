#include "base/environment.h"

#include <gtest/gtest.h>

#include <cstdlib>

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

}  // namespace
}  // namespace spillway
