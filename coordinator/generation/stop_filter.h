#pragma once

#include <span>
#include <string>
#include <string_view>

namespace spillway {

// Cuts a stream of text before the first stop string, holding back what may be the start of one.
class StopFilter {
 public:
  // `stops` must outlive the filter.
  explicit StopFilter(std::span<const std::string> stops) : stops_(stops) {}

  // The text that is now certain. It ends on a whole character if every piece pushed did.
  std::string push(std::string_view text);
  // Whatever was held back.
  std::string finish();

  bool stopped() const { return stopped_; }

 private:
  std::span<const std::string> stops_;
  std::string held_;
  bool stopped_ = false;
};

}  // namespace spillway
