#include "transport/mpi/heartbeat.h"

namespace spillway {

Heartbeat::Heartbeat(Rank self, int size, std::chrono::milliseconds silence_limit)
    : beats_allowed_(silence_limit / interval) {
  if (self != 0) watch(0);
  for (Rank peer = 1; self == 0 && peer < size; ++peer) watch(peer);
}

void Heartbeat::watch(Rank peer) {
  const std::lock_guard lock(mutex_);
  silent_beats_.try_emplace(peer, 0);
}

void Heartbeat::heard(Rank peer) {
  const std::lock_guard lock(mutex_);
  silent_beats_[peer] = 0;
  last_heard_[peer] = std::chrono::steady_clock::now();
}

std::chrono::duration<double> Heartbeat::silence(Rank peer) const {
  const std::lock_guard lock(mutex_);
  const auto found = silent_beats_.find(peer);
  return interval * (found == silent_beats_.end() ? 0 : found->second);
}

std::vector<Rank> Heartbeat::beat() {
  const std::lock_guard lock(mutex_);
  std::vector<Rank> peers;
  for (auto& [peer, beats] : silent_beats_) {
    ++beats;
    peers.push_back(peer);
  }
  return peers;
}

std::optional<Rank> Heartbeat::silent_peer() const {
  const std::lock_guard lock(mutex_);
  for (const auto& [peer, beats] : silent_beats_) {
    if (beats > beats_allowed_) return peer;
  }
  return std::nullopt;
}

std::optional<Rank> Heartbeat::quietest_since(std::chrono::steady_clock::time_point time) const {
  const std::lock_guard lock(mutex_);
  std::optional<Rank> quietest;
  for (const auto& [peer, heard] : last_heard_) {
    if (heard >= time) continue;
    time = heard;
    quietest = peer;
  }
  return quietest;
}

}  // namespace spillway
