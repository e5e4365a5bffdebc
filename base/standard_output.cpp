#include "base/standard_output.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <fstream>
#include <optional>
#include <string>
#include <thread>

#include "base/environment.h"
#include "base/error.h"
#include "base/file.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

fs::path proc(pid_t process, std::string_view entry) {
  return fmt::format("/proc/{}/{}", process, entry);
}

// Zero if it is unknown.
pid_t parent_of(pid_t process) {
  std::ifstream status(proc(process, "status"));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("PPid:")) return std::stoi(line.substr(5));
  }
  return 0;
}

// Empty if it cannot be inspected.
fs::path target_of(const fs::path& descriptor) {
  std::error_code hidden;
  return fs::read_symlink(descriptor, hidden);
}

struct Launcher {
  pid_t pid = 0;
  pid_t child = 0;         // this process, or a script that started it
  bool is_daemon = false;  // it only passes text on to the launcher proper
};

std::optional<Launcher> find_launcher() {
  if (first_variable({"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}).empty()) return {};
  for (pid_t child = ::getpid(), pid = ::getppid(); pid > 0; child = pid, pid = parent_of(pid)) {
    std::string name;
    std::ifstream(proc(pid, "comm")) >> name;
    if (name.starts_with("mpirun") || name.starts_with("mpiexec") || name == "orterun" ||
        name == "prterun") {
      return Launcher{pid, child, false};
    }
    if (name == "orted" || name == "prted" || name == "prte" || name == "slurmstepd") {
      return Launcher{pid, child, true};
    }
  }
  return {};
}

// A script between the launcher and this process may have redirected it.
bool relays_stdout(const Launcher& launcher) {
  if (::isatty(STDOUT_FILENO) != 0) return true;
  const fs::path own = target_of("/proc/self/fd/1");
  if (own.is_absolute()) return false;  // a file, where a pipe reads "pipe:[inode]"
  std::error_code hidden;
  for (const fs::path& descriptor : fs::directory_iterator(proc(launcher.pid, "fd"), hidden)) {
    if (target_of(descriptor) == own) return true;
  }
  return hidden && target_of(proc(launcher.child, "fd/1")) == own;
}

// Negative if it is denied. Unlike a new open, this works for sockets, but needs ptrace rights.
int copy_stdout_of(pid_t process) {
  const int handle = static_cast<int>(::syscall(SYS_pidfd_open, process, 0));
  if (handle < 0) return handle;
  const int copy = static_cast<int>(::syscall(SYS_pidfd_getfd, handle, STDOUT_FILENO, 0));
  ::close(handle);
  return copy;
}

class Destination {
 public:
  Destination() {
    const auto launcher = find_launcher();
    if (!launcher || !relays_stdout(*launcher)) return;
    checked = !launcher->is_daemon && reach(launcher->pid);
  }

  void write(std::string_view text) {
    for (std::string_view left = text; !left.empty();) {
      const auto put = TEMP_FAILURE_RETRY(::write(descriptor_, left.data(), left.size()));
      if (put >= 0) {
        left.remove_prefix(put);
      } else if (pollfd room{.fd = descriptor_, .events = POLLOUT}; errno == EAGAIN) {
        ::poll(&room, 1, -1);
      } else {
        fail("cannot write to standard output: {}", last_error());
      }
    }
    if (relayed_to_) await(text);
  }

  fs::path path = "/dev/stdout";
  bool checked = true;

 private:
  bool reach(pid_t mpirun) {
    // It has been told to send its ranks' text elsewhere.
    if (read_file(proc(mpirun, "cmdline")).find("-output-filename") != std::string::npos) {
      return false;
    }
    path = proc(mpirun, "fd/1");
    const fs::path target = target_of(path);
    // A terminal shows what it gets, and mpirun keeps that in order with the messages.
    if (target.parent_path() == "/dev/pts" || target.string().starts_with("/dev/tty")) return true;
    // Opened again, a file would not share its offset with those who also write to it.
    if (std::error_code hidden; fs::is_regular_file(path, hidden)) {
      if (::access(path.c_str(), R_OK) != 0) return false;
      seen_ = relayed_to_.emplace(path, O_RDONLY).size();
      return true;
    }
    int direct = ::open(path.c_str(), O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (direct < 0) direct = copy_stdout_of(mpirun);
    if (direct >= 0) descriptor_ = direct;
    return direct >= 0;
  }

  // Reads the text back from mpirun's file, where messages may come between its parts.
  void await(std::string_view text) {
    std::string block(64 * kib, '\0');
    for (auto last_growth = Clock::now(); !text.empty();) {
      const Bytes got = relayed_to_->read_up_to(seen_, std::as_writable_bytes(std::span(block)));
      for (Bytes at = 0; at < got && !text.empty(); ++at, ++seen_) {
        if (block[at] == text.front()) text.remove_prefix(1);
      }
      if (got > 0) {
        last_growth = Clock::now();
        continue;
      }
      const auto waited = Clock::now() - last_growth;
      const bool full = waited > 2s && fs::space(path).available == 0;
      if (full || waited > 30s) {
        fail("cannot write to standard output: mpirun has not passed the text on to {}{}",
             target_of(path).string(), full ? ", whose disk is full" : "");
      }
      std::this_thread::sleep_for(200us + waited / 8);
    }
  }

  int descriptor_ = STDOUT_FILENO;
  std::optional<File> relayed_to_;
  Bytes seen_ = 0;  // of `relayed_to_`
};

Destination& destination() {
  static Destination found;
  return found;
}

}  // namespace

void write_stdout(std::string_view text) { destination().write(text); }

bool stdout_is_checked() { return destination().checked; }

fs::path stdout_path() { return destination().path; }

}  // namespace spillway
