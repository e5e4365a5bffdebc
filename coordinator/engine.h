#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "coordinator/memory_semaphore.h"
#include "coordinator/requests/answer.h"
#include "coordinator/requests/request_preparer.h"
#include "model/model.h"
#include "program/plan.h"
#include "program/step.h"
#include "tokenizer/tokenizer.h"
#include "transport/transport.h"

namespace spillway {

// Interactive requests go first, but batch rows get a share of free slots so they cannot starve.
enum class Priority { interactive, batch };

using Ticket = std::uint64_t;
using Outcome = std::variant<Answer, RequestError>;

// Called on the engine's thread, so neither may block.
struct Listener {
  // Optional. One index's deltas add up to its Completion; beam search sends a single delta.
  std::function<void(const Completion& delta)> on_delta;
  // Exactly once, last, whatever happens to the request or the run.
  std::function<void(Outcome outcome)> on_done;
};

struct RankTime {
  double compute = 0;
  double disk_wait = 0;
  double link_wait = 0;
};

struct EngineStats {
  std::int64_t waiting = 0;  // requests
  std::int64_t running = 0;
  std::int64_t cache_slots = 0;
  std::int64_t cache_slots_used = 0;  // by running requests
  // Since the start:
  std::int64_t steps = 0;
  std::int64_t prompt_tokens = 0;
  std::int64_t reused_prompt_tokens = 0;
  std::int64_t generated_tokens = 0;
  std::int64_t preemptions = 0;  // times that a sequence group was evicted from a full KV cache
  std::vector<RankTime> ranks;
};

// Schedules requests onto the workers, on a thread of its own at rank 0. Thread-safe.
class Engine {
 public:
  // `draft` reaches the draft model's worker, if there is one. The caller stops that worker.
  Engine(const Model& model, const Tokenizer* tokenizer, const Plan& plan, Transport& transport,
         std::function<void(Rank, const StageTiming&)> on_timing = {}, Transport* draft = nullptr);
  // Cancels what is left and stops the workers.
  ~Engine();

  struct Submission {
    Prepared request;
    Listener listener;
    Priority priority = Priority::interactive;
    // Granted by `memory()`. Grows if the answer needs more than `claimed`, this request's share.
    std::shared_ptr<MemorySemaphore::Claim> claim;
    Bytes claimed = 0;
  };

  // Requests of one priority start in order. Those submitted together are batched from their first
  // step, which matters when weights are paged. Callers must bound how many they leave waiting.
  std::vector<Ticket> submit(std::vector<Submission> submissions);
  Ticket submit(Submission submission);
  void cancel(Ticket ticket);

  // For a server: from now on, keeps steps short and shares them fairly among open requests.
  void favor_latency();

  const std::shared_ptr<MemorySemaphore>& memory() const { return memory_; }

  EngineStats stats() const;

  // Why the run has ended, if a rank failed. Every request then ends with the same reason.
  std::optional<std::string> failure() const;

 private:
  class Loop;
  std::shared_ptr<MemorySemaphore> memory_;
  std::unique_ptr<Loop> loop_;
};

}  // namespace spillway
