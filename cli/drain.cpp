#include "cli/drain.h"

#include <atomic>
#include <csignal>

namespace spillway {
namespace {

std::atomic<bool> drain_signalled = false;

void drain_on(int signal, unsigned flags) {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { drain_signalled = true; };
  action.sa_flags = static_cast<int>(flags);
  sigaction(signal, &action, nullptr);
}

}  // namespace

void listen_for_drain() { drain_on(SIGUSR1, SA_RESTART); }

void drain_on_sigterm() { drain_on(SIGTERM, SA_RESTART | SA_RESETHAND); }

bool drain_requested() { return drain_signalled; }

}  // namespace spillway
