#include "jobs/state.h"

#include <functional>
#include <vector>

#include "jobs/output.h"
#include "scratch.h"

namespace spillway {
namespace {

using Keep = JobState::Keep;

class SavedJob : public JobFiles {
 protected:
  // Five rows: the second failed and the fourth is unfinished.
  SavedJob() {
    JobState state(state_path);
    state.begin(
        {.rows = 5, .input_hash = ~0ULL, .precision = {{DType::bfloat16, Quantization::int4}}},
        Keep::nothing);
    state.add(std::vector<FinishedRow>{{.index = 4, .text = "five"},
                                       {.index = 0, .text = "one", .cut = true},
                                       {.index = 2, .text = "three", .unknown_tokens = 2},
                                       {.index = 1, .error = "why"}});
  }

  std::string resumed(std::string_view left_behind, Keep keep = Keep::all_rows) const {
    JobState state(state_path);
    Output output(write("out", left_behind));
    output.resume(state, keep);
    output.open();
    state.begin(*state.record(), keep);
    output.catch_up(state);
    return read_file(folder / "out");
  }

  const std::filesystem::path state_path = folder / "out.job";
  const std::string whole = "one\n\nthree\n";
};

TEST_F(SavedJob, IsReadBack) {
  const JobState state(state_path);
  EXPECT_EQ(state.record()->input_hash, ~0ULL);
  EXPECT_EQ(state.record()->precision->type, DType::bfloat16);
  EXPECT_EQ(state.record()->precision->quantization, Quantization::int4);
  EXPECT_EQ(state.count(Keep::all_rows).finished, 4);
  EXPECT_EQ(state.count(Keep::all_rows).cut, 1);
  EXPECT_EQ(state.count(Keep::all_rows).unknown_tokens, 2);
  EXPECT_EQ(state.count(Keep::answered_rows).finished, 3);
  EXPECT_EQ(state.failed_rows().next()->error, "why");
}

TEST_F(SavedJob, RepairsAnOutputTornAtAnyByte) {
  for (std::size_t size = 0; size <= whole.size(); ++size) {
    EXPECT_EQ(resumed(whole.substr(0, size)), whole) << size;
  }
  EXPECT_EQ(resumed("one\n" + std::string(9, '\0')), whole);
}

TEST_F(SavedJob, LeavesAnEditedOutputAlone) {
  for (const std::string edited : {"mine", "one\nmine\n", "one\n\nmine", "one\n\nthree\nfive\n"}) {
    EXPECT_THAT([&] { resumed(edited); }, is_refused("is not what this job wrote"));
    EXPECT_EQ(read_file(folder / "out"), edited);
  }
}

TEST_F(SavedJob, RepairsZerosAnywhereInTheOutput) {
  for (std::size_t at = 0; at < whole.size(); ++at) {
    for (const std::size_t count : {1, 6}) {
      EXPECT_EQ(resumed(std::string(whole).replace(at, count, count, '\0')), whole);
    }
  }
  const std::string also_edited = std::string(4, '\0') + "\nTHREE\n";
  EXPECT_THAT([&] { resumed(also_edited); }, is_refused("line 3"));
}

TEST_F(SavedJob, EndsWithAWholeOutputWhateverBefellItMeanwhile) {
  namespace fs = std::filesystem;
  const fs::path path = folder / "out";
  const auto finished_after = [&](const std::function<void()>& mishap) {
    const JobState state(state_path);
    Output output(path);
    output.open();
    output.catch_up(state);
    mishap();
    output.finish(state);
    return read_file(path);
  };
  EXPECT_EQ(finished_after([&] { fs::remove(path); }), whole);
  EXPECT_EQ(finished_after([&] { fs::resize_file(path, 2); }), whole);
  EXPECT_EQ(finished_after([&] { fs::rename(write("saved", "one\n"), path); }), whole);
  EXPECT_EQ(finished_after([&] { write("out", std::string(whole.size(), '\0')); }), whole);
  EXPECT_THAT([&] { finished_after([&] { write("out", "ONE\n\nthree\n"); }); },
              is_refused("line 1"));
  EXPECT_EQ(read_file(path), "ONE\n\nthree\n");
}

TEST_F(SavedJob, StopsIfItsFileIsReplacedOrCutShort) {
  namespace fs = std::filesystem;
  const auto stops =
      testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("changed under"));
  for (const bool replaced : {true, false}) {
    JobState state(state_path);
    state.begin(*state.record(), Keep::all_rows);
    if (replaced) {
      fs::copy_file(state_path, folder / "copy");
      fs::rename(folder / "copy", state_path);
    } else {
      fs::resize_file(state_path, 0);
    }
    EXPECT_THAT([&] { state.add(std::vector<FinishedRow>{{.index = 3}}); }, stops);
  }
}

TEST_F(SavedJob, OfVersion1IsReadAsItIsAndMigratedWhenItBegins) {
  Database(state_path)
      .execute("ALTER TABLE finished DROP COLUMN unknown_tokens; PRAGMA user_version = 1");
  const std::string before = read_file(state_path);
  JobState state(state_path);
  EXPECT_EQ(state.count(Keep::all_rows).finished, 4);
  EXPECT_EQ(state.rows_from(2).next()->text, "three");
  EXPECT_EQ(read_file(state_path), before);
  state.begin(*state.record(), Keep::all_rows);
  state.add(std::vector<FinishedRow>{{.index = 3, .unknown_tokens = 1}});
  EXPECT_EQ(state.count(Keep::all_rows).finished, 5);
  EXPECT_EQ(state.count(Keep::all_rows).with_unknown_tokens, 1);
}

TEST_F(SavedJob, ARetryCutsTheOutputAtTheFirstFailure) {
  EXPECT_EQ(resumed(whole, Keep::answered_rows), "one\n");
}

TEST_F(SavedJob, HasOneOwnerAndNoSharedMemory) {
  const JobState first(state_path);
  EXPECT_THAT([&] { const JobState second(state_path); }, is_refused("another run"));
  EXPECT_FALSE(std::filesystem::exists(folder / "out.job-shm"));
}

TEST_F(SavedJob, OfAnotherVersionIsRefused) {
  Database(state_path).execute("PRAGMA user_version = 99");
  EXPECT_THAT([&] { JobState(state_path).record(); }, is_refused("format version 99"));
}

TEST_F(JobFiles, AnotherFileUnderTheStatesNameIsLeftAlone) {
  const std::string script = "#!/bin/sh\n#SBATCH --nodes 3\n";
  EXPECT_THAT([&] { const JobState state(write("a.job", script)); },
              is_refused("not a job's state"));
  EXPECT_EQ(read_file(folder / "a.job"), script);
  Database(folder / "b.job").execute("CREATE TABLE job(name)");
  EXPECT_THAT([&] { const JobState state(folder / "b.job"); }, is_refused("another program"));
}

TEST_F(JobFiles, AJobThatNeverBeganLeavesNothing) {
  EXPECT_FALSE(JobState(folder / "out.job").record());
  EXPECT_TRUE(std::filesystem::is_empty(folder));
}

}  // namespace
}  // namespace spillway
