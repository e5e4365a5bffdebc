#include "model/read_rows.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <random>

#include "base/file.h"

namespace spillway {
namespace {

class ReadRows : public testing::Test {
 protected:
  static constexpr Bytes file_size = 8 * mib;

  void SetUp() override {
    bytes_.resize(file_size);
    for (char& byte : bytes_) byte = static_cast<char>(random_());
    write_file_atomically(path_, bytes_);
  }
  void TearDown() override { std::filesystem::remove(path_); }

  std::int64_t between(std::int64_t minimum, std::int64_t maximum) {
    return std::uniform_int_distribution(minimum, maximum)(random_);
  }
  DType any_type() { return static_cast<DType>(between(0, 2)); }

  // Contiguous, padded, stepped, transposed or broadcast, at any alignment.
  Weight any_view() {
    const std::int64_t lines = between(1, between(0, 1) != 0 ? 5 : 300);
    const std::int64_t run = between(1, lines > 5 ? 100 : 5000);
    const std::int64_t along = std::array{1, 1, 1, 0, 3}[between(0, 4)];
    const std::int64_t across = run * along + std::array{0, 0, 5, 3000}[between(0, 3)];
    Weight weight{.names = {"view"}, .rows = lines, .columns = run};
    weight.stored = {path_, between(0, 99), any_type(), across, along};
    if (between(0, 1) != 0) {
      std::swap(weight.rows, weight.columns);
      std::swap(weight.stored->row_stride, weight.stored->column_stride);
    }
    return weight;
  }

  std::vector<std::byte> element_by_element(const Weight& weight, std::int64_t first,
                                            std::int64_t count, DType type) const {
    const Stored& stored = *weight.stored;
    std::vector<std::byte> result(count * weight.columns * size_of(type));
    for (std::int64_t i = 0; i < count * weight.columns; ++i) {
      const std::int64_t element = (first + i / weight.columns) * stored.row_stride +
                                   i % weight.columns * stored.column_stride;
      convert_numbers(&bytes_.at(stored.offset + element * size_of(stored.type)), stored.type,
                      &result[i * size_of(type)], type, 1);
    }
    return result;
  }

  const std::filesystem::path path_ = testing::TempDir() + "rows-" + std::to_string(getpid());
  std::mt19937 random_{1};
  std::string bytes_;
};

TEST_F(ReadRows, GivesAnyRangeOfAnyViewInAnyType) {
  for (int trial = 0; trial < 600; ++trial) {
    const Weight weight = any_view();
    const std::int64_t first = between(0, 1) * between(0, weight.rows - 1);
    const std::int64_t count =
        between(0, 1) != 0 ? weight.rows - first : between(1, weight.rows - first);
    const DType type = any_type();
    const auto expected = element_by_element(weight, first, count, type);
    std::vector<std::byte> actual(expected.size());
    read_rows(weight, first, count, type, actual.data());
    ASSERT_TRUE(actual == expected) << "trial " << trial;
  }
}

TEST_F(ReadRows, ConvertsMoreThanItsBufferHolds) {
  const Weight weight{.rows = 301, .columns = 701, .stored = Stored{path_, 2, DType::float16, 701}};
  const auto expected = element_by_element(weight, 1, 300, DType::float32);
  std::vector<std::byte> actual(expected.size());
  read_rows(weight, 1, 300, DType::float32, actual.data());
  EXPECT_TRUE(actual == expected);
}

TEST_F(ReadRows, NamesAFileThatHasShrunk) {
  const Weight weight{.columns = 8, .stored = Stored{path_, file_size - 4, DType::float32, 8}};
  std::array<std::byte, 32> row{};
  EXPECT_THAT([&] { read_rows(weight, 0, 1, DType::float32, row.data()); },
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr(path_.string())));
}

}  // namespace
}  // namespace spillway
