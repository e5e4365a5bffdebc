#pragma once

#include <compare>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "coordinator/scheduling/kv_allocator.h"
#include "coordinator/scheduling/sequence_group.h"
#include "coordinator/speculation/speculator.h"
#include "program/micro_batches.h"
#include "program/step.h"

namespace spillway {

// What the scheduler knows of its pipeline.
struct Capacity {
  Pipeline pipeline;  // only its sizes
  bool has_encoder = false;
  bool paged = false;  // every step reads weights from a slower tier
  Speculation speculation;
  int ranks = pipeline.steps_in_flight;
  int balanced_rows = 16;
  int window = 0;
};

// Packs searches into the steps of one pipeline.
//
// Tasks stand in one line, urgent ones ahead. They start in that order while the cache is likely
// to hold them, and fill steps in that order. If the cache runs out all the same, the last in line
// gives up its slots, so the first always gets on, unless it fills the whole cache by itself.
class Scheduler {
 public:
  using GroupId = std::uint64_t;

  struct Counts {
    std::int64_t steps = 0;
    std::int64_t prompt_tokens = 0;
    std::int64_t reused_prompt_tokens = 0;
    std::int64_t generated_tokens = 0;
    std::int64_t preemptions = 0;
  };

  // The rounds that an owner's searches ended in one step.
  struct Progress {
    std::uint64_t owner;
    int rounds = 0;
  };

  struct Overflow {
    std::uint64_t owner;
    int generated;
  };

  explicit Scheduler(const Capacity& capacity);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  void favor_latency() { favors_latency_ = true; }

  // `owner` is the caller's name for its request.
  GroupId add(std::unique_ptr<DecodeStrategy> strategy, std::uint64_t owner, bool interactive);
  // Does nothing to a task that has ended.
  void remove(GroupId id);

  // Nothing if the pipeline is full or no work is ready.
  std::optional<Step> next_step();
  // The task that kept `next_step` from making a step, because it needs more than the whole cache.
  std::optional<Overflow> take_overflow() { return std::exchange(overflow_, std::nullopt); }
  // Results come in the order of their steps. Returns the owners whose replies may have changed.
  std::vector<Progress> complete(StepResult result);

  std::size_t groups() const { return turns_.size(); }
  std::size_t running_owners() const;
  bool has_steps_in_flight() const { return !in_flight_.empty(); }
  const PrefixTree& cache() const { return cache_.full; }
  const Counts& counts() const { return counts_; }

 private:
  struct Turn {
    bool is_batch = false;
    std::uint64_t position = 0;
    std::uint64_t arrival = 0;
    auto operator<=>(const Turn&) const = default;
  };

  struct Entry {
    GroupId id;
    std::uint64_t owner;
    SequenceGroup group;
    bool counted = false;
    int reported_rounds = 0;
  };

  using Line = std::map<Turn, Entry>;

  using OwnerShares = std::unordered_map<std::uint64_t, int>;

  // The picks of a step in flight.
  struct Sent {
    std::vector<GroupId> groups;
    std::vector<int> questions;
  };

  void promote_one(Turn vacancy);
  int expected_answer(const SequenceGroup& group) const;
  void admit();
  bool start_speculating();
  std::optional<Step> plain_step();
  std::vector<Progress> complete_speculation(StepResult result);
  void finish(const Entry& entry);
  std::optional<MicroBatches> next_share() const;
  OwnerShares owner_shares(int tokens) const;
  static void report(Entry& entry, std::vector<Progress>& progress);
  int make_room(Line::iterator place, int slots);
  void count_start(Entry& entry);

  Capacity capacity_;
  KvAllocator cache_;
  Speculator speculator_;
  Line waiting_;
  Line running_;
  std::unordered_map<GroupId, Turn> turns_;
  std::deque<Sent> in_flight_;
  std::uint64_t arrivals_ = 0;
  std::uint64_t owners_ = 0;
  std::optional<std::uint64_t> last_owner_;
  std::uint64_t next_position_ = 0;  // for the last owner
  bool favors_latency_ = false;
  std::optional<Overflow> overflow_;
  std::uint64_t interactive_departures_ = 0;
  std::vector<Turn> vacancies_;  // kept for patient tasks
  double answer_scale_ = 1;      // recent answers' lengths over the first guesses at them
  Counts counts_;
};

}  // namespace spillway
