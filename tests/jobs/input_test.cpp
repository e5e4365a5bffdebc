#include "jobs/input.h"

#include <random>
#include <vector>

#include "scratch.h"

namespace spillway {
namespace {

using namespace std::string_view_literals;
using testing::ElementsAre;

class JobInput : public JobFiles {
 protected:
  std::vector<Row> rows(const std::string& name, std::string_view contents) const {
    const Input input(write(name, contents), folder);
    std::vector<Row> all;
    for (Input::Reader reader(input); auto row = reader.next();) all.push_back(*row);
    return all;
  }

  std::vector<std::string> texts(const std::string& name, std::string_view contents) const {
    std::vector<std::string> all;
    for (const Row& row : rows(name, contents)) all.push_back(row.text);
    return all;
  }
};

TEST_F(JobInput, LinesSurviveAnyMixOfMarksAndLineEndsAcrossBlocks) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 20; ++trial) {
    std::vector<std::string> lines;
    std::string file;
    for (int line = 0; line < 30; ++line) {
      lines.emplace_back(random() % 2 ? random() % 3 : random() % 70'000, 'a' + line);
      file += (random() % 4 ? "" : "\xEF\xBB\xBF") + lines.back() + (random() % 2 ? "\n" : "\r\n");
    }
    lines.emplace_back("last");
    file += trial % 2 ? "last" : "last\n";
    ASSERT_TRUE(texts("in.txt", file) == lines) << "trial " << trial;
  }
}

TEST_F(JobInput, OnlyLineFeedsEndALine) {
  EXPECT_THAT(texts("in.txt", "a\u2028b\x0b\x0c\rc \nd\n"),
              ElementsAre("a\u2028b\x0b\x0c\rc ", "d"));
}

TEST_F(JobInput, BlankJsonLinesAreNoRowsButAreCounted) {
  const auto found = rows("in.jsonl", "\n{}\n \t\r\n{}\n\n");
  ASSERT_EQ(found.size(), 2);
  EXPECT_EQ(found[1].index, 1);
  EXPECT_EQ(found[1].line, 4);
}

TEST_F(JobInput, AnEmptyFileHasNoRows) {
  EXPECT_TRUE(rows("in.txt", "").empty());
  EXPECT_TRUE(rows("in.txt", "\xEF\xBB\xBF").empty());
}

TEST_F(JobInput, ALinePastTheLimitIsMarkedAndNotHeld) {
  const std::string longest(max_line_bytes, 'x');
  const auto found = rows(
      "in.txt", "\xEF\xBB\xBF" + longest + "\r\n" + longest + "x\n" + longest + longest + "\nend");
  ASSERT_EQ(found.size(), 4);
  EXPECT_FALSE(found[0].too_long());
  EXPECT_TRUE(found[1].too_long());
  EXPECT_TRUE(found[2].too_long());
  EXPECT_LT(found[2].text.size(), max_line_bytes + kib);
  EXPECT_EQ(found[3].text, "end");
}

TEST_F(JobInput, TheExtensionGivesTheFormatOrElseTheFirstCharacter) {
  EXPECT_FALSE(Input(write("in.TXT", "{}"), folder).is_json());
  EXPECT_TRUE(Input(write("in.ndjson", "null"), folder).is_json());
  EXPECT_TRUE(Input(write("part-0", "\xEF\xBB\xBF\n {}"), folder).is_json());
  EXPECT_FALSE(Input(write("news.fr", "[Musique]"), folder).is_json());
}

TEST_F(JobInput, OtherKindsOfFileAreNamed) {
  EXPECT_THAT([&] { rows("in.txt", "\xFF\xFEh\0i\0"sv); }, is_refused("is UTF-16"));
  EXPECT_THAT([&] { rows("in.txt", "\xFE\xFF\0h\0i"sv); }, is_refused("is UTF-16"));
  EXPECT_THAT([&] { rows("in.txt", "h\0i\0"sv); }, is_refused("UTF-16"));
  EXPECT_THAT([&] { rows("in.txt", "\xFF\xFE\0\0h\0\0\0"sv); }, is_refused("is UTF-32"));
  EXPECT_THAT([&] { rows("in.gz", "\x1F\x8B\x08\0\0"sv); }, is_refused("compressed"));
  EXPECT_THAT([&] { rows("in.txt", "PAR1\x15\x04\x15"); }, is_refused("is a Parquet table"));
  EXPECT_THAT([&] { rows("in.xlsx", "PK\x03\x04\x14"); }, is_refused("is a spreadsheet"));
  EXPECT_THAT([&] { rows("in.npy", "\x93NUMPY\x01\0"sv); }, is_refused("is a binary file"));
  EXPECT_THAT(texts("in.txt", "PAR1 is a gene."), ElementsAre("PAR1 is a gene."));
  EXPECT_THAT([&] { rows("in.txt", "one\rtwo\r"); }, is_refused("carriage return"));
  EXPECT_THAT([&] { rows("in.csv", "id,prompt\n"); }, is_refused("is a table"));
  EXPECT_THAT([&] { rows("in.json", "[\n{}\n]"); }, is_refused("one JSON object a line"));
  EXPECT_THAT([&] { rows("in.jsonl", "{\n\"a\": 1\n}"); }, is_refused("one JSON object a line"));
  EXPECT_THAT([&] { Input(folder, folder); }, is_refused("Is a directory"));
}

}  // namespace
}  // namespace spillway
