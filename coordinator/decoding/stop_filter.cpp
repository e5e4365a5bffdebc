#include "coordinator/decoding/stop_filter.h"

#include <algorithm>
#include <utility>

namespace spillway {
namespace {

// UTF-8 never uses the bytes from this one on.
constexpr unsigned char first_hidden_byte = 0xF8;

std::string visible(std::string text) {
  std::erase_if(text, [](unsigned char byte) { return byte >= first_hidden_byte; });
  return text;
}

// The length of the longest suffix of `text` that is a prefix of `stop`.
std::size_t overlap(std::string_view text, std::string_view stop) {
  std::size_t length = std::min(text.size(), stop.size());
  while (length > 0 && !text.ends_with(stop.substr(0, length))) --length;
  return length;
}

}  // namespace

// An opening byte, then the id at two bits per byte.
std::string hidden_token(Token token) {
  std::string bytes = "\xFF";
  for (int shift = 0; shift < 32; shift += 2) {
    bytes += static_cast<char>(first_hidden_byte + ((token >> shift) & 3));
  }
  return bytes;
}

std::string StopFilter::push(std::string_view text) {
  if (stopped_) return {};
  held_ += text;
  std::size_t match = std::string::npos;
  std::size_t uncertain = 0;
  for (const std::string& stop : stops_) {
    match = std::min(match, held_.find(stop));
    uncertain = std::max(uncertain, overlap(held_, stop));
  }
  stopped_ = match != std::string::npos;
  std::string certain = held_.substr(0, stopped_ ? match : held_.size() - uncertain);
  held_.erase(0, stopped_ ? held_.size() : certain.size());
  return visible(std::move(certain));
}

std::string StopFilter::finish() { return visible(std::exchange(held_, {})); }

}  // namespace spillway
