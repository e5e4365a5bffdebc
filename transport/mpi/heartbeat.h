#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "base/types.h"

namespace spillway {

// Tracks which peers a rank exchanges heartbeats with, and which have gone silent. Rank 0 watches
// all; the others watch rank 0 and their own peers, so traffic is linear in the ranks. Silence is
// counted in this rank's own beats, so suspending a whole job loses no rank. Thread-safe.
class Heartbeat {
 public:
  static constexpr std::chrono::milliseconds interval{500};

  Heartbeat(Rank self, int size, std::chrono::milliseconds silence_limit);

  void watch(Rank peer);
  void heard(Rank peer);
  std::chrono::duration<double> silence(Rank peer) const;

  // Counts one interval, and returns the peers that are owed a heartbeat.
  std::vector<Rank> beat();
  std::optional<Rank> silent_peer() const;
  // The peer that was heard longest ago, if that was before `time`.
  std::optional<Rank> quietest_since(std::chrono::steady_clock::time_point time) const;

 private:
  std::int64_t beats_allowed_;
  mutable std::mutex mutex_;
  std::map<Rank, int> silent_beats_;
  std::map<Rank, std::chrono::steady_clock::time_point> last_heard_;
};

}  // namespace spillway
