#pragma once

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "base/error.h"

namespace spillway {

// A test with a folder of its own.
class JobFiles : public testing::Test {
 protected:
  JobFiles() { std::filesystem::create_directories(folder); }
  ~JobFiles() override { std::filesystem::remove_all(folder); }

  std::filesystem::path write(const std::string& name, std::string_view contents) const {
    std::ofstream(folder / name, std::ios::binary) << contents;
    return folder / name;
  }

  static auto is_refused(const std::string& words) {
    return testing::ThrowsMessage<Refusal>(testing::HasSubstr(words));
  }

  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / fmt::format("spillway-jobs-{}", ::getpid());
};

}  // namespace spillway
