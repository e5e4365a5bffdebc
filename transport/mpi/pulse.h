#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <vector>

#include "base/types.h"

namespace spillway {

// Which peers a rank exchanges heartbeats with, and which has gone silent. Rank 0 watches all,
// and the others watch rank 0 and those they talk to, so heartbeats grow linearly with ranks.
// Silence is counted in this rank's own beats: a job suspended as a whole loses nobody.
class Pulse {
 public:
  static constexpr std::chrono::milliseconds interval{500};

  Pulse(Rank self, int size, std::chrono::milliseconds silence_limit);

  void watch(Rank peer) { silent_beats_.try_emplace(peer, 0); }
  void heard(Rank peer) { silent_beats_[peer] = 0; }

  // Counts one interval, and returns the peers that are owed a heartbeat.
  std::vector<Rank> beat();
  std::optional<Rank> silent_peer() const;

 private:
  std::int64_t beats_allowed_;
  std::map<Rank, int> silent_beats_;
};

}  // namespace spillway
