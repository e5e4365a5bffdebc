#include "base/path_lock.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <fstream>
#include <mutex>
#include <random>
#include <sstream>
#include <string>

#include "base/disk.h"
#include "base/error.h"
#include "base/log.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto heartbeat_interval = 1s;
constexpr auto lease = 10s;
// A process that was just killed may keep its files open a moment longer.
constexpr auto patience = 1s;

// Who made a claim. It is spelt in the file's name, so that it is never seen half written.
struct Claimant {
  std::string host;
  std::string boot;   // tells kernels apart
  std::string scope;  // the user and PID namespace: processes in one can inspect each other
  std::string device;
  std::string pid;

  static Claimant self(const fs::path& folder) {
    char host[65] = "";
    ::gethostname(host, sizeof host - 1);
    std::string boot = "unknown";
    std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
    struct stat pids{};
    ::stat("/proc/self/ns/pid", &pids);
    struct stat disk{};
    ::stat(fs::absolute(folder).parent_path().c_str(), &disk);
    return {host, boot, fmt::format("{}-{}", ::geteuid(), pids.st_ino), std::to_string(disk.st_dev),
            std::to_string(::getpid())};
  }

  static Claimant of(const fs::path& claim) {
    Claimant claimant;
    std::istringstream(claim.filename().string()) >> claimant.pid >> claimant.boot >>
        claimant.scope >> claimant.device >> claimant.host;
    return claimant;
  }

  std::string file_name() const {
    return fmt::format("{} {} {} {} {} {:08x}", pid, boot, scope, device, host,
                       std::random_device()());
  }

  std::string name() const { return fmt::format("process {} on {}", pid, host); }
};

// Unset if the process cannot be inspected.
std::optional<bool> has_open(const std::string& pid, const fs::path& file) {
  std::error_code error;
  fs::directory_iterator descriptor("/proc/" + pid + "/fd", error);
  if (error == std::errc::permission_denied) return std::nullopt;
  for (; descriptor != fs::directory_iterator(); descriptor.increment(error)) {
    if (fs::equivalent(descriptor->path(), file, error)) return true;
  }
  return false;
}

// Zero once the claim has gone. Opening it makes NFS ask the server.
std::int64_t last_heartbeat(const fs::path& claim) {
  const int descriptor = ::open(claim.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return 0;
  struct stat status{};
  ::fstat(descriptor, &status);
  ::close(descriptor);
  return status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec;
}

// Looks for a change, since hosts' clocks differ.
bool has_heartbeat(const fs::path& claim) {
  const auto first = last_heartbeat(claim);
  for (auto waited = 0ms; first != 0 && waited < lease; waited += 100ms) {
    if (waited == 2 * heartbeat_interval) {
      note("waiting {} s to see whether {} still runs", lease.count(), Claimant::of(claim).name());
    }
    std::this_thread::sleep_for(100ms);
    if (const auto last = last_heartbeat(claim); last != first) return last != 0;
  }
  return false;
}

bool is_flocked(const fs::path& claim) {
  try {
    return !try_lock(File(claim, O_RDWR));
  } catch (const Refusal&) {
    if (fs::exists(claim)) throw;
    return false;
  }
}

bool is_alive(const fs::path& claim, const fs::path& own_claim) {
  if (is_flocked(claim)) return true;
  const Claimant other = Claimant::of(claim);
  const Claimant self = Claimant::of(own_claim);
  if (other.boot == self.boot && self.boot != "unknown") {
    const auto open = other.scope == self.scope ? has_open(other.pid, claim) : std::nullopt;
    if (open) return *open;
    // Another container. Our own claim shows whether this mount would have reported its flock.
    if (other.device == self.device && is_flocked(own_claim)) return false;
  }
  return has_heartbeat(claim);
}

// Removes the claims of the dead.
std::optional<Claimant> find_rival(const fs::path& own_claim) {
  for (const fs::path& claim : fs::directory_iterator(own_claim.parent_path())) {
    if (claim == own_claim || Claimant::of(claim).host.empty()) continue;
    if (is_alive(claim, own_claim)) return Claimant::of(claim);
    fs::remove(claim);
  }
  return std::nullopt;
}

File make_claim(const fs::path& folder) {
  for (int attempt = 1;; ++attempt) {
    if (::mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST) {
      refuse("cannot create {}: {}", folder.string(), last_error());
    }
    try {
      File claim(folder / Claimant::self(folder).file_name(), O_RDWR | O_CREAT | O_EXCL);
      lock(claim);
      return claim;
    } catch (const Refusal&) {
      if (attempt == 10) throw;  // until then, a holder that left may have taken the folder away
    }
  }
}

void beat(const std::stop_token& stop, int descriptor) {
  std::mutex mutex;
  std::condition_variable_any stopped;
  for (std::unique_lock held(mutex); !stop.stop_requested();) {
    ::futimens(descriptor, nullptr);
    stopped.wait_for(held, stop, heartbeat_interval, [] { return false; });
  }
}

}  // namespace

// Each claims before it looks, so of two that come together at least one sees the other.
PathLock::PathLock(fs::path path, std::string_view busy) : folder_(std::move(path)) {
  try {
    for (const auto end = Clock::now() + patience;;) {
      claim_ = make_claim(folder_);
      heartbeat_ = std::jthread(beat, claim_->descriptor());
      const auto rival = find_rival(claim_->path());
      if (!rival) return;
      if (Clock::now() >= end) refuse("{} ({} holds {})", busy, rival->name(), folder_.string());
      release();
      std::this_thread::sleep_for(1ms * (10 + std::random_device()() % 90));
    }
  } catch (...) {
    release();
    throw;
  }
}

void PathLock::check() const {
  if (last_heartbeat(claim_->path()) != 0) return;
  fail("lost the lock {}: it was removed, or another process took it over", folder_.string());
}

void PathLock::release() {
  if (!claim_) return;
  heartbeat_ = {};
  const fs::path claim = claim_->path();
  claim_.reset();  // first, or NFS would keep the open file under another name
  ::unlink(claim.c_str());
  ::rmdir(folder_.c_str());
}

}  // namespace spillway
