#include "coordinator/generation/stop_filter.h"

#include <algorithm>
#include <utility>

namespace spillway {
namespace {

// The length of the longest end of `text` with which `stop` begins.
std::size_t overlap(std::string_view text, std::string_view stop) {
  std::size_t length = std::min(text.size(), stop.size());
  while (length > 0 && !text.ends_with(stop.substr(0, length))) --length;
  return length;
}

}  // namespace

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
  return certain;
}

std::string StopFilter::finish() { return std::exchange(held_, {}); }

}  // namespace spillway
