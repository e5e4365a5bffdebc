// Runs the hand-written kernels' own source, with a coroutine for each thread of a block. A warp
// runs as far ahead of the others as it can, so that a missing barrier changes the result.
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <mutex>
#include <span>
#include <stdexcept>
#include <vector>

#include "backends/cuda/fused.cu"  // NOLINT(bugprone-suspicious-include)

namespace spillway {
namespace {

constexpr int warp_size = 32;

enum class State { ready, at_shuffle, at_barrier, done };

struct Thread {
  std::array<std::byte, 16 << 10> stack;
  std::jmp_buf place;
  State state;
  float offered;
  float taken;
  int bits;
};

std::array<Thread, 256> block;
std::jmp_buf scheduler;
const std::function<void()>* running = nullptr;

// swapcontext would make a system call each time.
// NOLINTBEGIN(bugprone-setjmp-longjmp)
[[gnu::noinline]] void jump(std::jmp_buf from, std::jmp_buf to) {
  if (_setjmp(from) == 0) _longjmp(to, 1);
}

void pause(State state) {
  block[threadIdx.x].state = state;
  jump(block[threadIdx.x].place, scheduler);
}

[[noreturn]] void serve() {
  while (true) {
    pause(State::done);
    (*running)();
  }
}

[[gnu::noinline]] void start(Thread& thread) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {thread.stack.data(), 0, thread.stack.size()};
  makecontext(&context, serve, 0);
  if (_setjmp(scheduler) == 0) setcontext(&context);
}
// NOLINTEND(bugprone-setjmp-longjmp)

// Until each of its threads is done or at a barrier.
void run_warp(std::span<Thread> warp) {
  while (true) {
    for (Thread& thread : warp) {
      threadIdx.x = &thread - block.data();
      if (thread.state == State::ready) jump(scheduler, thread.place);
    }
    const auto shuffling = std::ranges::count(warp, State::at_shuffle, &Thread::state);
    if (shuffling == 0) return;
    if (shuffling != warp_size) throw std::logic_error("only part of a warp shuffles");
    for (int lane = 0; lane < warp_size; ++lane) {
      warp[lane].taken = warp[lane ^ warp[lane].bits].offered;
      warp[lane].state = State::ready;
    }
  }
}

void run_block(std::span<Thread> threads) {
  while (true) {
    for (Thread& thread : threads) thread.state = State::ready;
    for (std::size_t first = 0; first < threads.size(); first += warp_size) {
      run_warp(threads.subspan(first, warp_size));
    }
    const auto waiting = std::ranges::count(threads, State::at_barrier, &Thread::state);
    if (waiting == 0) return;
    if (waiting != std::ssize(threads)) throw std::logic_error("only part of a block waits");
  }
}

}  // namespace

void __syncthreads() { pause(State::at_barrier); }  // NOLINT(bugprone-reserved-identifier)

float from_lane(float value, int bits) {
  Thread& own = block[threadIdx.x];
  own.offered = value;
  own.bits = bits;
  pause(State::at_shuffle);
  return own.taken;
}

void run_grid(std::int64_t blocks, int threads, const std::function<void()>& kernel) {
  static std::mutex one_grid;  // a draft model has a thread of its own
  const std::scoped_lock lock(one_grid);
  if (!running) {
    for (threadIdx.x = 0; threadIdx.x < block.size(); ++threadIdx.x) start(block[threadIdx.x]);
  }
  running = &kernel;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
    run_block(std::span(block).first(threads));
}

}  // namespace spillway
