#include "transport/mpi/pulse.h"

namespace spillway {

Pulse::Pulse(Rank self, int size, std::chrono::milliseconds silence_limit)
    : beats_allowed_(silence_limit / interval) {
  if (self != 0) watch(0);
  for (Rank peer = 1; self == 0 && peer < size; ++peer) watch(peer);
}

std::vector<Rank> Pulse::beat() {
  std::vector<Rank> peers;
  for (auto& [peer, beats] : silent_beats_) {
    ++beats;
    peers.push_back(peer);
  }
  return peers;
}

std::optional<Rank> Pulse::silent_peer() const {
  for (const auto& [peer, beats] : silent_beats_) {
    if (beats > beats_allowed_) return peer;
  }
  return std::nullopt;
}

}  // namespace spillway
