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

struct SchedulerConfig {
  Pipeline pipeline;  // only its sizes are used
  bool has_encoder = false;
  bool paged = false;  // every step reads weights from a slower tier
  Speculation speculation;
  int ranks = pipeline.steps_in_flight;
  int balanced_rows = 16;
  int window = 0;
};

// Continuous batching for one pipeline, with chunked prefill, prefix caching and preemption.
//
// Sequence groups form one queue, interactive ones first. In that order, they are admitted while
// the KV cache is likely to hold them, and fill each step. If the KV cache still runs out, the last
// is preempted and later recomputed, so the first always progresses unless it alone overflows.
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

  // The decoding rounds that one request's groups completed in one step.
  struct Progress {
    std::uint64_t owner;
    int rounds = 0;
  };

  struct Overflow {
    std::uint64_t owner;
    int generated;
  };

  explicit Scheduler(const SchedulerConfig& config);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  void favor_latency() { favors_latency_ = true; }

  // `owner` identifies the request that the new group belongs to.
  GroupId add(std::unique_ptr<DecodeStrategy> strategy, std::uint64_t owner, bool interactive);
  // Does nothing if the group has ended.
  void remove(GroupId id);

  // Nothing if the pipeline is full or no work is ready.
  std::optional<Step> next_step();
  // The group that blocked `next_step` because it needs more than the whole KV cache.
  std::optional<Overflow> take_overflow() { return std::exchange(overflow_, std::nullopt); }
  // Results come in the order of their steps. Returns the owners whose replies may have changed.
  std::vector<Progress> complete(StepResult result);

  std::size_t groups() const { return keys_.size(); }
  std::size_t running_owners() const;
  bool has_steps_in_flight() const { return !in_flight_.empty(); }
  const PrefixTree& cache() const { return cache_.full; }
  const Counts& counts() const { return counts_; }

 private:
  struct QueueKey {
    bool is_batch = false;
    std::uint64_t position = 0;
    std::uint64_t arrival = 0;
    auto operator<=>(const QueueKey&) const = default;
  };

  struct Entry {
    GroupId id;
    std::uint64_t owner;
    SequenceGroup group;
    bool counted = false;
    int reported_rounds = 0;
  };

  using Queue = std::map<QueueKey, Entry>;

  using OwnerShares = std::unordered_map<std::uint64_t, int>;

  // For each SampleRequest of a step in flight, its group and its target there.
  struct SentStep {
    std::vector<GroupId> groups;
    std::vector<int> targets;
  };

  void promote_one(QueueKey vacancy);
  int expected_answer(const SequenceGroup& group) const;
  void admit();
  bool start_speculating();
  std::optional<Step> schedule_step();
  std::vector<Progress> complete_speculation(StepResult result);
  void finish(const Entry& entry);
  std::optional<MicroBatches> next_micro_batch() const;
  OwnerShares owner_shares(int tokens) const;
  static void report(Entry& entry, std::vector<Progress>& progress);
  int preempt_for(Queue::iterator place, int slots);
  void count_start(Entry& entry);

  SchedulerConfig config_;
  KvAllocator cache_;
  Speculator speculator_;
  Queue waiting_;
  Queue running_;
  std::unordered_map<GroupId, QueueKey> keys_;
  std::deque<SentStep> in_flight_;
  std::uint64_t arrivals_ = 0;
  std::uint64_t owners_ = 0;
  std::optional<std::uint64_t> last_owner_;
  std::uint64_t next_position_ = 0;  // for the last owner's next group
  bool favors_latency_ = false;
  std::optional<Overflow> overflow_;
  std::uint64_t interactive_departures_ = 0;
  std::vector<QueueKey> vacancies_;  // reserved for batch rows
  double answer_scale_ = 1;          // moving average of answer length over `prior_answer_length`
  Counts counts_;
};

}  // namespace spillway
