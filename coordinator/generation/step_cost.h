#pragma once

#include <algorithm>

namespace spillway {

// The time of a step as a line through recent ones: so much a step, and so much more a row.
class StepCost {
 public:
  void record(int rows, double seconds) {
    constexpr double fading = 0.97;
    if (known()) seconds = std::min(seconds, 3 * of(rows));  // a stall says little
    weight_ = weight_ * fading + 1;
    const double more_rows = rows - rows_;
    rows_ += more_rows / weight_;
    seconds_ += (seconds - seconds_) / weight_;
    spread_ = spread_ * fading + more_rows * (rows - rows_);
    covariance_ = covariance_ * fading + more_rows * (seconds - seconds_);
  }

  bool known() const { return weight_ > 0; }

  // Until steps of different sizes say otherwise, rows are taken to be cheap, so they get tried.
  double per_row() const {
    constexpr double doubt = 16;  // in squared rows
    const double assumed = seconds_ / 64;
    return std::clamp((covariance_ + doubt * assumed) / (spread_ + doubt), assumed / 8,
                      std::max(seconds_ / std::max(rows_, 1.0), assumed));
  }

  double of(int rows) const { return seconds_ + (rows - rows_) * per_row(); }

 private:
  double weight_ = 0;
  double rows_ = 0;  // means
  double seconds_ = 0;
  double spread_ = 0;  // sums
  double covariance_ = 0;
};

}  // namespace spillway
