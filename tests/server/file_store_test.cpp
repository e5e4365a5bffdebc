#include "server/file_store.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "server/message.h"

namespace spillway {
namespace {

class FileStoreTest : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(folder_); }

  static void add(FileStore& store, const char* id, std::string_view contents) {
    FileStore::PendingFile draft(store, id);
    draft.append(contents);
    draft.keep("name", "batch");
  }

  std::filesystem::path folder_ = fmt::format("{}/files-{}", testing::TempDir(), ::getpid());
};

TEST_F(FileStoreTest, CountsFilesAndDraftsAgainstItsLimits) {
  FileStore store(folder_, {.total_bytes = 10, .files = 2});
  add(store, "a", "123456");
  {
    FileStore::PendingFile abandoned(store, "b");
    abandoned.append("123");
    EXPECT_THROW(store.require_room(2), HttpError);
  }
  EXPECT_NO_THROW(store.require_room(4));
  add(store, "c", "");
  EXPECT_THROW(store.require_room(0), HttpError);
  store.remove("a");
  EXPECT_NO_THROW(store.require_room(10));
}

TEST_F(FileStoreTest, AFileThatIsWrittenAgainCountsOnce) {
  FileStore store(folder_, {.total_bytes = 10});
  add(store, "a", "123456");
  add(store, "a", "1234");
  EXPECT_NO_THROW(store.require_room(6));
  EXPECT_THROW(store.require_room(7), HttpError);
}

TEST_F(FileStoreTest, KeepsFilesAndDropsDraftsAcrossARestart) {
  FileStore before(folder_);
  add(before, "a", "123456");
  const FileStore::PendingFile interrupted(before, "b");
  write_file(before.path_of("half-deleted"), "private");

  const FileStore after(folder_, {.total_bytes = 10});
  EXPECT_EQ(read_file(after.contents("a")), "123456");
  EXPECT_THROW(after.require_room(5), HttpError);
  EXPECT_THROW(after.contents("b"), HttpError);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_), {}), 2);
}

TEST_F(FileStoreTest, RefusesRecordsOfAnotherFormat) {
  std::filesystem::create_directories(folder_);
  write_file_atomically(folder_ / "a.json", R"({"version": 2, "value": {}})");
  EXPECT_THROW(FileStore{folder_}, Refusal);
}

}  // namespace
}  // namespace spillway
