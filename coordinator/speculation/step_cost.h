#pragma once

#include <algorithm>

namespace spillway {

// A linear fit to recent step times: a fixed cost per step, plus a cost per row.
class StepCost {
 public:
  void record(int rows, double seconds) {
    if (known()) {
      seconds = std::min(seconds, 2 * of(rows) * std::max(rows / rows_, 1.0));  // caps stalls
    } else {
      per_row_ = seconds / 64;
    }
    constexpr double fading = 0.97;
    weight_ = weight_ * fading + 1;
    const double more_rows = rows - rows_;
    rows_ += more_rows / weight_;
    seconds_ += (seconds - seconds_) / weight_;
    spread_ = spread_ * fading + more_rows * (rows - rows_);
    covariance_ = covariance_ * fading + more_rows * (seconds - seconds_);

    // While all steps have one size, the cost per row slowly decays, so that larger ones get tried.
    constexpr double optimism = 0.998;
    constexpr double inertia = 8;  // in squared rows
    const double slope = (covariance_ + inertia * optimism * per_row_) / (spread_ + inertia);
    per_row_ = std::clamp(slope, seconds_ / rows_ / 512, seconds_ / rows_);
  }

  bool known() const { return weight_ > 0; }
  double per_row() const { return per_row_; }
  double of(int rows) const { return seconds_ + (rows - rows_) * per_row_; }

 private:
  double per_row_ = 0;
  double weight_ = 0;
  double rows_ = 0;  // means
  double seconds_ = 0;
  double spread_ = 0;  // sums
  double covariance_ = 0;
};

}  // namespace spillway
