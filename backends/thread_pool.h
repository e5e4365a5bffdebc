#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace spillway {

// Runs parallel loops whose iterations take microseconds. Unlike OpenMP, a loop never waits for a
// thread that took no part in it, so a core lent to a disk reader or the coordinator costs little.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int size() const { return static_cast<int>(shares_.size()); }

  // Calls `body(index, thread)` for each index below `count`; the caller is thread 0. A thread
  // takes consecutive indices until its share runs out, then steals from the others.
  template <typename Body>
  void run(std::int64_t count, const Body& body) {
    if (count > 1 && size() > 1) return share_out(count, std::cref(body));
    for (std::int64_t index = 0; index < count; ++index) body(index, 0);
  }

 private:
  using LoopBody = std::function<void(std::int64_t, int)>;
  struct alignas(64) Share {
    std::atomic<std::int64_t> next = 0;
    std::int64_t end = 0;
  };

  void share_out(std::int64_t count, const LoopBody& body);
  void take_turns(int thread);
  void help(const std::stop_token& stop, int thread);

  std::vector<Share> shares_;
  const LoopBody* body_ = nullptr;
  std::atomic<int> loops_started_ = 0;
  std::atomic<bool> open_ = false;
  std::atomic<int> helping_ = 0;
  std::mutex error_mutex_;
  std::exception_ptr error_;
  std::vector<std::jthread> helpers_;
};

}  // namespace spillway
