#include "runtime/probe/contention.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <set>
#include <string>
#include <thread>

namespace spillway {
namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

// Watching more, or more often, would itself disturb the work.
constexpr int max_watched_threads = 8;
constexpr auto sample_interval = 10ms;

std::set<pid_t> own_threads() {
  std::set<pid_t> threads;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/task", unreadable)) {
    threads.insert(std::stoi(entry.path().filename()));
  }
  return threads;
}

// How long the thread has been ready to run without a core. Zero once it has ended.
Seconds run_queue_delay(pid_t thread) {
  std::int64_t running = 0;
  std::int64_t waiting = 0;
  std::ifstream(fmt::format("/proc/self/task/{}/schedstat", thread)) >> running >> waiting;
  return std::chrono::nanoseconds(waiting);
}

// The longest delay of a thread not among `earlier`. It polls, since a thread's figures end with
// it.
Seconds watch_new_threads(std::set<pid_t> earlier, const std::stop_token& stop) {
  earlier.insert(::gettid());
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any alarm;
  Seconds longest{};
  while (!alarm.wait_for(lock, stop, sample_interval, [&] { return stop.stop_requested(); })) {
    int watched = 0;
    for (const pid_t thread : own_threads()) {
      if (earlier.contains(thread)) continue;
      longest = std::max(longest, run_queue_delay(thread));
      if (++watched == max_watched_threads) break;
    }
  }
  return longest;
}

}  // namespace

bool ran_on_busy_cpu(int threads_per_core, const std::function<void()>& work) {
  Seconds of_new_threads{};
  std::jthread watcher([&of_new_threads, earlier = own_threads()](const std::stop_token& stop) {
    of_new_threads = watch_new_threads(earlier, stop);
  });
  const Seconds before = run_queue_delay(::gettid());
  const auto start = std::chrono::steady_clock::now();
  work();
  const Seconds elapsed = std::chrono::steady_clock::now() - start;
  const Seconds of_this_thread = run_queue_delay(::gettid()) - before;
  watcher.request_stop();
  watcher.join();

  // An idle machine's background tasks take a few percent, and now and then a time slice.
  const Seconds harmless =
      elapsed * (1 - 0.95 / threads_per_core) + std::min<Seconds>(elapsed / 4, 20ms);
  return std::max(of_this_thread, of_new_threads) > harmless;
}

}  // namespace spillway
