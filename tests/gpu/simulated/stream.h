#pragma once

#include <functional>
#include <future>
#include <mutex>

// Any stream but the default one, whose work is done at once. Work runs in order, a little late.
struct CUstream_st {  // NOLINT(readability-identifier-naming)
  void push(std::function<void()> work);
  // Ready once all that has been pushed so far is done.
  std::shared_future<void> end();

 private:
  std::mutex mutex_;
  std::shared_future<void> last_ = std::async(std::launch::async, [] {});
};
