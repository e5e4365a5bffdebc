#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

#include "base/error.h"

namespace spillway {

static_assert(std::endian::native == std::endian::little, "checkpoints are little-endian");

// A cursor over untrusted bytes. It refuses to go past their end.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes, std::uint64_t position = 0) : bytes_(bytes) {
    take(position);
  }

  std::uint64_t position() const { return position_; }
  std::string_view rest() const { return bytes_.substr(position_); }

  std::string_view take(std::uint64_t count) {
    const std::uint64_t left = bytes_.size() - position_;
    if (count > left) refuse("it is cut short, by at least {} bytes", count - left);
    position_ += count;
    return bytes_.substr(position_ - count, count);
  }

  template <typename Number>
  Number read() {
    Number number;
    take(sizeof number).copy(reinterpret_cast<char*>(&number), sizeof number);
    return number;
  }

 private:
  std::string_view bytes_;
  std::uint64_t position_ = 0;
};

// base + count · size, refused unless all are at least 0 and the result fits.
inline std::int64_t checked_extent(std::int64_t base, std::int64_t count, std::int64_t size) {
  std::int64_t result = 0;
  if (base < 0 || count < 0 || size < 0 || __builtin_mul_overflow(count, size, &result) ||
      __builtin_add_overflow(base, result, &result)) {
    refuse("it holds an impossible size or offset");
  }
  return result;
}

}  // namespace spillway
