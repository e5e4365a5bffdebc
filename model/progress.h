#pragma once

#include <chrono>
#include <string>

#include "base/types.h"

namespace spillway {

// How much of a long transfer is done, on stderr: a bar on a terminal, otherwise a line now and
// then.
class Progress {
 public:
  Progress(std::string label, Bytes total, Bytes done = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void show(Bytes done);

 private:
  using Clock = std::chrono::steady_clock;

  std::string label_;
  Bytes total_;
  Bytes done_at_start_;
  bool on_terminal_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_ = start_;
};

}  // namespace spillway
