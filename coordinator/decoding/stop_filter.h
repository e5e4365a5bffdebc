#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/types.h"

namespace spillway {

// A marker for a special token in stop strings and in the text matched against them, so that a
// token can match although the answer omits it. StopFilter never outputs it.
std::string hidden_token(Token token);

// Cuts a stream of text before the first stop string, holding back what may be the start of one.
class StopFilter {
 public:
  // `stops` must outlive the filter.
  explicit StopFilter(std::span<const std::string> stops) : stops_(stops) {}

  // Returns the text that is safe to emit. It ends on a whole character if every input did.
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
