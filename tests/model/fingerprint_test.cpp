#include "model/fingerprint.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>

#include "base/file.h"
#include "model/identity.h"

namespace spillway {
namespace {

// A model of one vector and one matrix, in that order after a header.
class StoredWeights : public testing::Test {
 protected:
  static constexpr Bytes header = 8;
  static constexpr Bytes vector_bytes = 40 * kib;
  static constexpr Bytes matrix_bytes = mib;

  StoredWeights() {
    ::setenv("XDG_CACHE_HOME", cache.c_str(), 1);
    write_file(file, contents);
    model.weights = {{.names = {"norm"},
                      .columns = vector_bytes / 4,
                      .stored = Stored{.file = file, .offset = header}},
                     {.names = {"embedding"},
                      .rows = matrix_bytes / 4 / 64,
                      .columns = 64,
                      .stored = Stored{file, header + vector_bytes, DType::float32, 64}}};
  }
  ~StoredWeights() override {
    std::filesystem::remove(file);
    std::filesystem::remove_all(cache);
  }

  std::string hash_with_change_at(Bytes offset) const {
    std::string changed = contents;
    ++changed[offset];
    write_file(file, changed);
    return fingerprint_weights(model);
  }

  const std::string contents = std::string(header + vector_bytes + matrix_bytes, 'w');
  const std::filesystem::path file = testing::TempDir() + std::to_string(::getpid()) + ".weights";
  const std::filesystem::path cache = file.string() + ".cache";
  Model model;
};

TEST_F(StoredWeights, AreKnownByEveryByteOfAVectorAndBothEndsOfAMatrix) {
  const std::string hash = fingerprint_weights(model);
  EXPECT_EQ(hash_with_change_at(0), hash);
  for (Bytes offset = header; offset <= header + vector_bytes; offset += 2 * kib) {
    EXPECT_NE(hash_with_change_at(offset), hash) << offset;
  }
  EXPECT_NE(hash_with_change_at(std::ssize(contents) - 1), hash);
}

TEST_F(StoredWeights, KeepTheHashThatJobStateHolds) {
  EXPECT_EQ(fingerprint_weights(model), "16215615505086887989");
}

TEST_F(StoredWeights, HaveADigestThatNoticesAnyByteWhateverTheirMtime) {
  const std::string digest = digest_weights(model);
  const auto mtime = std::filesystem::last_write_time(file);
  for (Bytes offset = header; offset < std::ssize(contents); offset += 99'991) {
    hash_with_change_at(offset);
    std::filesystem::last_write_time(file, mtime);
    EXPECT_NE(digest_weights(model), digest) << offset;
  }
  hash_with_change_at(0);
  EXPECT_EQ(digest_weights(model), digest);
}

TEST_F(StoredWeights, KeepTheDigestThatJobStateHolds) {
  EXPECT_EQ(digest_weights(model), "62104955c5e03390e122f79d9b7ae41b");
}

}  // namespace
}  // namespace spillway
