#include "transport/mpi/launcher.h"

#include <fmt/format.h>
#include <poll.h>
#include <semaphore.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>

#include "base/environment.h"

namespace spillway {
namespace {

sem_t signalled;
std::atomic<bool> sigterm_seen = false;

bool serves_only_this_job(pid_t process) {
  std::error_code unreadable;
  const auto program =
      std::filesystem::read_symlink(fmt::format("/proc/{}/exe", process), unreadable).filename();
  if (program == "orterun" || program == "orted") return true;
  // Open MPI 5's programs can also stay on between jobs, which are then named otherwise.
  return (program == "prte" || program == "prted") &&
         first_variable({"PMIX_NAMESPACE"}).starts_with("prterun-");
}

// Runs between fork and exit in a threaded program, so it makes only system calls.
void watch(int launcher, std::chrono::milliseconds patience) {
  setsid();  // out of reach of the signals that end the ranks
  dup2(launcher, 0);
  closefrom(1);  // the launcher waits for a rank's pipes to close, and a job's lock must go
  pollfd ended{.fd = 0, .events = POLLIN};
  const auto send = [&](int signal) {
    syscall(SYS_pidfd_send_signal, ended.fd, signal, nullptr, 0);
  };
  if (poll(&ended, 1, static_cast<int>(patience.count())) != 0) return;
  // Two interrupts make mpirun 4 exit with status 1, and three mpirun 5. It crashes if it has time
  // to act on just one.
  for (const int signal : {SIGSTOP, SIGINT, SIGTERM, SIGHUP, SIGCONT}) send(signal);
  if (poll(&ended, 1, 1000) == 0) send(SIGKILL);
}

}  // namespace

void see_launcher_out(std::chrono::milliseconds patience) {
  const pid_t parent = getppid();
  if (!serves_only_this_job(parent)) return;
  // A descriptor, unlike a number, can never come to mean another process.
  const int launcher = static_cast<int>(syscall(SYS_pidfd_open, parent, 0));
  if (launcher < 0 || fork() != 0) return;
  watch(launcher, patience);
  _exit(0);
}

void catch_launcher_signals() {
  sem_init(&signalled, 0, 0);
  struct sigaction action{};
  action.sa_handler = [](int signal) {
    if (signal == SIGTERM) sigterm_seen = true;
    sem_post(&signalled);
  };
  action.sa_flags = SA_RESTART;
  sigaction(SIGCONT, &action, nullptr);
  action.sa_flags = static_cast<int>(SA_RESTART | SA_RESETHAND);
  sigaction(SIGTERM, &action, nullptr);
}

bool await_launcher_signal(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [] { sem_post(&signalled); });
  while (sem_wait(&signalled) != 0) continue;  // interrupted
  return !stop.stop_requested();
}

bool was_told_to_end() { return sigterm_seen; }

}  // namespace spillway
