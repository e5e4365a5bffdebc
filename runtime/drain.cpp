#include "runtime/drain.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <list>
#include <utility>

#include "runtime/exit_status.h"

namespace spillway {
namespace {

std::atomic<bool> drain_signalled = false;
std::atomic<bool> announces_exit = false;
std::atomic<const char*> last_line = "";
std::atomic<bool> interrupted = false;
std::atomic<void (*)(int)> earlier_handlers[NSIG];

void handle(int signal, void (*handler)(int), unsigned flags) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = static_cast<int>(flags);
  sigaction(signal, &action, nullptr);
}

void print_from_handler(const char* line) {
  [[maybe_unused]] const auto ignored = ::write(STDERR_FILENO, line, std::strlen(line));
}

void request_drain(int /*signal*/) { drain_signalled = true; }

void exit_drained(int /*signal*/) {
  if (announces_exit) print_from_handler("spillway: drained before the model was loaded\n");
  ::_exit(static_cast<int>(ExitStatus::drained));
}

void print_and_pass_on(int signal) {
  if (!interrupted.exchange(true)) print_from_handler(last_line);
  if (const auto earlier = earlier_handlers[signal].load(); earlier != SIG_DFL) {
    return earlier(signal);
  }
  std::raise(signal);
}

}  // namespace

void listen_for_drain() { handle(SIGUSR1, request_drain, SA_RESTART); }

void drain_on_sigterm() { handle(SIGTERM, request_drain, SA_RESTART | SA_RESETHAND); }

bool drain_requested() { return drain_signalled; }

void exit_on_drain(bool announce) {
  announces_exit = announce;
  handle(SIGUSR1, exit_drained, 0);
  if (drain_signalled) exit_drained(SIGUSR1);
}

void print_on_interrupt(std::string line) {
  static std::list<std::string> lines;  // a handler may still be reading an earlier one
  last_line = lines.emplace_back(std::move(line)).c_str();
  for (const int signal : {SIGINT, SIGTERM}) {
    struct sigaction before{};
    sigaction(signal, nullptr, &before);
    // A shell's background jobs ignore SIGINT, and must go on doing so.
    if (before.sa_handler == SIG_IGN || before.sa_handler == print_and_pass_on) continue;
    earlier_handlers[signal] = before.sa_handler;
    handle(signal, print_and_pass_on, SA_RESTART | SA_RESETHAND);
  }
}

bool was_interrupted() { return interrupted; }

}  // namespace spillway
