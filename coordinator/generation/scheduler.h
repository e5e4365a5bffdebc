#pragma once

#include <compare>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "coordinator/generation/cache_table.h"
#include "coordinator/generation/speculator.h"
#include "coordinator/generation/task.h"
#include "transport/step.h"

namespace spillway {

// What the scheduler knows of its pipeline.
struct Capacity {
  int steps_in_flight = 1;
  int step_tokens = 0;
  int cache_slots = 0;
  bool has_encoder = false;
  bool paged = false;  // every step reads weights from a slower tier
  Speculation speculation;
  int ranks = steps_in_flight;
  int usual_step_tokens = step_tokens;
  int least_group = 0;
};

// Packs searches into the steps of one pipeline.
//
// Tasks stand in one line, urgent ones ahead. They start in that order while the cache is likely
// to hold them, and fill steps in that order. If the cache runs out all the same, the last in line
// gives up its slots, so the first always gets on.
class Scheduler {
 public:
  using TaskId = std::uint64_t;

  struct Counts {
    std::int64_t steps = 0;
    std::int64_t prompt_tokens = 0;
    std::int64_t reused_prompt_tokens = 0;
    std::int64_t generated_tokens = 0;
    std::int64_t preemptions = 0;
  };

  explicit Scheduler(const Capacity& capacity);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  // The search must fit the cache by itself. `owner` is the caller's name for its request.
  TaskId add(std::unique_ptr<Search> search, std::uint64_t owner, bool urgent);
  // Does nothing to a task that has ended.
  void remove(TaskId id);

  // Nothing if the pipeline is full or no work is ready.
  std::optional<Step> next_step();
  // Results come in the order of their steps. Returns the owners whose replies may have changed.
  std::vector<std::uint64_t> complete(StepResult result);

  std::size_t tasks() const { return turns_.size(); }
  std::size_t running_owners() const;
  bool has_steps_in_flight() const { return !in_flight_.empty(); }
  const CacheTable& cache() const { return cache_; }
  const Counts& counts() const { return counts_; }

 private:
  struct Turn {
    bool patient = false;
    std::uint64_t arrival = 0;
    auto operator<=>(const Turn&) const = default;
  };

  struct Entry {
    TaskId id;
    std::uint64_t owner;
    Task task;
    bool counted = false;
  };

  using Line = std::map<Turn, Entry>;

  // The most that a step takes of the work that is ready.
  struct Share {
    int sequences;
    int tokens;
  };

  // The picks of a step in flight.
  struct Sent {
    std::vector<TaskId> tasks;
    std::vector<int> questions;
  };

  void promote_one(Turn vacancy);
  int expected_answer(const Task& task) const;
  void admit();
  bool start_speculating();
  std::optional<Step> plain_step();
  std::vector<std::uint64_t> complete_speculation(StepResult result);
  void finish(const Entry& entry);
  std::optional<Share> next_share() const;
  int make_room(Line::iterator place, int slots);
  void count_start(Entry& entry);

  Capacity capacity_;
  CacheTable cache_;
  Speculator speculator_;
  Line waiting_;
  Line running_;
  std::unordered_map<TaskId, Turn> turns_;
  std::deque<Sent> in_flight_;
  std::uint64_t arrivals_ = 0;
  std::uint64_t urgent_departures_ = 0;
  std::vector<Turn> vacancies_;  // kept for patient tasks
  double answer_scale_ = 1;      // recent answers' lengths over the first guesses at them
  Counts counts_;
};

}  // namespace spillway
