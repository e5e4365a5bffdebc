#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/types.h"

namespace spillway {

// Stands for a special token in stop strings and in the text that is matched against them, so that
// the token can match although the answer does not show it. StopFilter never passes it on.
std::string hidden_token(Token token);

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
