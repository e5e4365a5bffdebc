#include "base/size.h"

#include <bit>
#include <cctype>
#include <charconv>
#include <cmath>
#include <memory>

#include "base/error.h"

namespace spillway {

Bytes parse_size(std::string_view text) {
  const char* const start = std::to_address(text.begin());
  const char* const end = start + text.size();
  double number = 0;
  const auto [rest, error] = std::from_chars(start, end, number, std::chars_format::fixed);
  std::string unit;
  for (const unsigned char letter : std::string_view(rest, end)) {
    if (letter != ' ') unit += static_cast<char>(std::tolower(letter));
  }
  if (unit.ends_with('b')) unit.pop_back();
  const bool binary = unit.size() == 2 && unit.back() == 'i';
  if (binary) unit.pop_back();

  // An unknown prefix is npos, which wraps to a power of 0.
  const std::size_t power = unit.size() == 1 ? std::string_view("kmgtp").find(unit[0]) + 1 : 0;
  const double bytes = number * std::pow(binary ? 1024.0 : 1000.0, power);
  if (error != std::errc{} || (power == 0 && !unit.empty()) || !(bytes >= 0 && bytes < 0x1p62)) {
    refuse("'{}' is not a size; write it like 8GiB, 500MB or 1000000", text);
  }
  return std::llround(bytes);
}

std::string format_size(Bytes bytes) {
  if (bytes < kib) return fmt::format("{} B", bytes);
  const int power = (std::bit_width(static_cast<std::uint64_t>(bytes)) - 1) / 10;
  const double scaled = std::ldexp(static_cast<double>(bytes), -10 * power);
  return fmt::format("{:.{}f} {}iB", scaled, scaled < 10 ? 2 : 1, "KMGTPE"[power - 1]);
}

}  // namespace spillway
