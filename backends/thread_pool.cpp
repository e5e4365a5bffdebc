#include "backends/thread_pool.h"

#include <chrono>
#include <utility>

namespace spillway {
namespace {

// Spins across the gap between two kernels, and sleeps through anything longer.
void await_change(const std::atomic<int>& value, int old) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::microseconds(200);
  while (value == old) {
    if (Clock::now() > deadline) value.wait(old);
  }
}

}  // namespace

ThreadPool::ThreadPool(int threads) : shares_(threads) {
  for (int thread = 1; thread < threads; ++thread) {
    helpers_.emplace_back([this, thread](const std::stop_token& stop) { help(stop, thread); });
  }
}

ThreadPool::~ThreadPool() {
  for (auto& helper : helpers_) helper.request_stop();
  ++loops_started_;
  loops_started_.notify_all();
}

void ThreadPool::share_out(std::int64_t count, const LoopBody& body) {
  for (int thread = 0; thread < size(); ++thread) {
    shares_[thread].next.store(count * thread / size(), std::memory_order_relaxed);
    shares_[thread].end = count * (thread + 1) / size();
  }
  body_ = &body;
  open_ = true;
  ++loops_started_;
  loops_started_.notify_all();

  take_turns(0);
  open_ = false;
  while (const int helping = helping_) await_change(helping_, helping);
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::take_turns(int thread) {
  try {
    for (int offset = 0; offset < size(); ++offset) {
      Share& share = shares_[(thread + offset) % size()];
      for (auto index = share.next++; index < share.end; index = share.next++) {
        (*body_)(index, thread);
      }
    }
  } catch (...) {
    const std::scoped_lock lock(error_mutex_);
    if (!error_) error_ = std::current_exception();
  }
}

void ThreadPool::help(const std::stop_token& stop, int thread) {
  for (int seen = 0; !stop.stop_requested();) {
    await_change(loops_started_, seen);
    seen = loops_started_;
    ++helping_;
    if (open_) take_turns(thread);
    --helping_;
    helping_.notify_one();
  }
}

}  // namespace spillway
