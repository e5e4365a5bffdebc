#include "coordinator/jobs/changes.h"

#include "coordinator/jobs/weight_sample.h"
#include "scratch.h"

namespace spillway {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// A model of one vector and one matrix, in that order after a header.
class StoredWeights : public JobFiles {
 protected:
  static constexpr Bytes header = 8;
  static constexpr Bytes vector_bytes = 40 * kib;
  static constexpr Bytes matrix_bytes = mib;

  StoredWeights() {
    model.folder = folder;
    model.checkpoint_fingerprint = "as the files stand";
    const auto file = write("weights", contents);
    model.weights = {{.names = {"norm"},
                      .columns = vector_bytes / 4,
                      .stored = Stored{.file = file, .offset = header}},
                     {.names = {"embedding"},
                      .rows = matrix_bytes / 4 / 64,
                      .columns = 64,
                      .stored = Stored{file, header + vector_bytes, DType::float32, 64}}};
  }

  std::string hash_with_change_at(Bytes offset) const {
    std::string changed = contents;
    ++changed[offset];
    write("weights", changed);
    return hash_weight_sample(model);
  }

  std::vector<std::string> changes_since_old_state(const std::string& fingerprint) const {
    const JobSettings now = settings_of({}, {}, model);
    JobSettings old = now;
    old.erase("the contents of the model's weight files");
    old["the model (its shape, or its weight files' names, sizes or times)"] = fingerprint;
    update_old_settings(old, now, model);
    return changed_settings(old, now);
  }

  const std::string contents = std::string(header + vector_bytes + matrix_bytes, 'w');
  Model model;
};

TEST_F(StoredWeights, AreKnownByEveryByteOfAVectorAndBothEndsOfAMatrix) {
  const std::string hash = hash_weight_sample(model);
  EXPECT_EQ(hash_with_change_at(0), hash);
  for (Bytes offset = header; offset <= header + vector_bytes; offset += 2 * kib) {
    EXPECT_NE(hash_with_change_at(offset), hash) << offset;
  }
  EXPECT_NE(hash_with_change_at(std::ssize(contents) - 1), hash);
}

TEST_F(StoredWeights, KeepTheHashThatJobStateHolds) {
  EXPECT_EQ(hash_weight_sample(model), "16215615505086887989");
}

TEST_F(StoredWeights, StillMatchStateThatKnowsThemByTheirTimes) {
  EXPECT_THAT(changes_since_old_state("as the files stand"), ElementsAre());
  EXPECT_THAT(changes_since_old_state("another"), ElementsAre(HasSubstr("sizes or times")));
}

}  // namespace
}  // namespace spillway
