#include <gmock/gmock.h>

#include <random>

#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/pickle.h"
#include "model/checkpoint/safetensors.h"
#include "model/checkpoint/torch_file.h"

namespace spillway {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

template <typename Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string safetensors_file(const std::string& header, std::size_t data = 0) {
  return bytes_of(header.size()) + header + std::string(data, '\0');
}

std::string pickled(const std::string& text) {
  return "X" + bytes_of(static_cast<std::uint32_t>(text.size())) + text;
}

// A file from before the zip format, with one storage of six floats and a [2, 3] view of it.
std::string torch_file(int offset, int row_stride) {
  const std::string storage = "(" + pickled("storage") + "ctorch\nFloatStorage\n" + pickled("0") +
                              pickled("cpu") + "K\6NtQ";
  const std::string tensor = "ctorch._utils\n_rebuild_tensor_v2\n(" + storage + "J" +
                             bytes_of(offset) + "(K\2K\3t(J" + bytes_of(row_stride) + "K\1ttR";
  return "N.M\xe9\3.}.}" + pickled("w") + tensor + "s.]" + pickled("0") + "a." +
         bytes_of<std::int64_t>(6) + std::string(24, '\0');
}

TEST(Safetensors, ReadsBackTheHeadersThatItWrites) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 50; ++trial) {
    std::vector<Entry> written(random() % 9);
    Bytes data = 0;
    for (int index = 0; Entry& entry : written) {
      entry = {fmt::format("a\"{}é", index++), static_cast<DType>(random() % 3)};
      entry.shape.resize(random() % 4);
      for (auto& size : entry.shape) size = static_cast<int>(random() % 6);
      entry.offset = std::exchange(data, data + stored_bytes(entry));
    }
    const std::string header = safetensors_header(written);
    const auto read = parse_safetensors(header + std::string(data, '\0'));
    ASSERT_EQ(read.size(), written.size());
    for (std::size_t i = 0; i < read.size(); ++i) {
      EXPECT_EQ(std::tie(read[i].name, read[i].type, read[i].shape),
                std::tie(written[i].name, written[i].type, written[i].shape));
      EXPECT_EQ(read[i].offset, std::ssize(header) + written[i].offset);
    }
  }
}

TEST(Safetensors, SaysWhatIsWrongWithAFile) {
  const auto tensor = [](const std::string& shape, const std::string& range, std::size_t data) {
    return safetensors_file(
        R"({"w":{"dtype":"F32","shape":)" + shape + R"(,"data_offsets":)" + range + "}}", data);
  };
  const std::vector<std::pair<std::string, const char*>> cases{
      {tensor("[2]", "[0,8]", 5), "cut short, by at least 3 bytes"},
      {tensor("[3]", "[0,8]", 8), "needs 12 bytes, but it has 8"},
      {tensor("[-2]", "[0,8]", 8), "no valid shape"},
      {tensor("[2]", "[8,0]", 8), "no valid data_offsets"},
      {tensor("[4294967296,4294967296]", "[0,0]", 0), "impossible size"},
      {tensor(std::string(100'000, '['), "", 0), "nests too deeply"},
      {safetensors_file("{,}"), "not valid JSON"},
      {"<!DOCTYPE html>", "not a safetensors file"},
  };
  for (const auto& each : cases) {
    EXPECT_THAT([&] { parse_safetensors(each.first); },
                ThrowsMessage<Refusal>(HasSubstr(each.second)));
  }
}

TEST(TorchFile, LocatesAViewWithinItsStorage) {
  const std::string file = torch_file(1, 2);
  const Entry entry = parse_torch_file(file).at(0);
  EXPECT_EQ(entry.offset, std::ssize(file) - 20);
  EXPECT_THAT(entry.shape, ElementsAre(2, 3));
  EXPECT_THAT(entry.strides, ElementsAre(2, 1));
}

TEST(TorchFile, RefusesAViewThatLeavesItsStorage) {
  for (const auto& file :
       {torch_file(1, 3), torch_file(0, 4), torch_file(-1, 3), torch_file(3, -3)}) {
    EXPECT_THROW(parse_torch_file(file), Refusal);
  }
}

TEST(Parsers, RefuseAFileCutAtAnyLength) {
  const std::string torch = torch_file(0, 3);
  for (std::size_t size = 0; size < torch.size(); ++size) {
    EXPECT_THROW(parse_torch_file(torch.substr(0, size)), Refusal) << size;
  }
  const std::string safe =
      safetensors_file(R"({"w":{"dtype":"I64","shape":[1],"data_offsets":[0,8]}})", 8);
  for (std::size_t size = 0; size < safe.size(); ++size) {
    EXPECT_THROW(parse_safetensors(safe.substr(0, size)), Refusal) << size;
  }
}

TEST(TorchFile, RefusesOrStaysInBoundsWhateverBytesAreDamaged) {
  std::mt19937 random(2);
  int refused = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    std::string file = torch_file(0, 3);
    for (int i = 0; i <= trial % 3; ++i) file[random() % file.size()] = static_cast<char>(random());
    try {
      for (const Entry& entry : parse_torch_file(file)) {
        if (!entry.type || std::ranges::count(entry.shape, 0) > 0) continue;
        std::int64_t last = 0;
        for (std::size_t i = 0; i < entry.shape.size(); ++i) {
          last += (entry.shape[i] - 1) * entry.strides[i];
        }
        ASSERT_LE(entry.offset + (last + 1) * size_of(*entry.type), std::ssize(file)) << trial;
      }
    } catch (const Refusal&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST(Pickle, TakesDeepNestingAndCyclesWithoutRecursing) {
  const std::string deep = "N" + std::string(500'000, '\x85') + ".";
  ByteReader deep_reader(deep);
  EXPECT_EQ(Pickle(deep_reader).values().size(), 500'001);
  ByteReader cycle_reader("]q\1h\1a.");
  const Pickle cycle(cycle_reader);
  EXPECT_EQ(&cycle.root().at(0), &cycle.root());
}

TEST(Pickle, StopsAtItsLimit) {
  const std::string endless = "N" + std::string(Pickle::max_instructions, '2');
  ByteReader reader(endless);
  EXPECT_THAT([&] { Pickle{reader}; }, ThrowsMessage<Refusal>(HasSubstr("more than")));
}

TEST(Index, KeepsFileNamesInsideTheFolder) {
  for (const char* name : {"a.bin", "parts/a.bin", "a..b"}) EXPECT_TRUE(stays_inside(name)) << name;
  for (const auto& name : {"../a"s, "/a"s, "a/../../b"s, ".."s, ""s, "..\0x/a"s}) {
    EXPECT_FALSE(stays_inside(name)) << name;
  }
}

}  // namespace
}  // namespace spillway
