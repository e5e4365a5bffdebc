#pragma once

#include <deque>
#include <memory>
#include <unordered_map>
#include <vector>

#include "coordinator/decoding/reply.h"
#include "coordinator/engine.h"
#include "coordinator/scheduling/scheduler.h"

namespace spillway {

// The engine without its thread or transport. It tracks open requests, balances their sequence
// groups across the pipelines' schedulers, and calls the listeners.
class Dispatcher {
 public:
  Dispatcher(const std::vector<SchedulerConfig>& pipelines, const Tokenizer* tokenizer);

  void favor_latency();

  void open(Ticket ticket, Engine::Submission submission);
  void close(Ticket ticket, const RequestError& error);
  void close_all(const RequestError& error);

  std::optional<Step> next_step(int pipeline);
  void complete(StepResult result);
  bool has_steps_in_flight() const;

  // Calls the listeners. It is separate from `complete` so that the next steps can be sent first.
  void notify();

  // Everything but EngineStats::ranks.
  EngineStats stats() const;

 private:
  struct OpenRequest {
    Prepared request;
    Listener listener;
    Reply reply;
    std::vector<std::pair<Scheduler*, Scheduler::GroupId>> groups;
    std::optional<RequestError> error;
    std::shared_ptr<MemorySemaphore::Claim> claim;
    Bytes spare_memory = 0;  // claimed, and not yet used
  };

  void charge(Ticket ticket, int rounds);
  void review(Ticket ticket);
  void retire(Ticket ticket, std::optional<RequestError> error);

  const Tokenizer* tokenizer_;
  std::unordered_map<Ticket, std::unique_ptr<OpenRequest>> open_;
  std::deque<Scheduler> schedulers_;
  std::vector<Ticket> streaming_;  // may have new deltas
  std::deque<std::unique_ptr<OpenRequest>> retired_;
};

}  // namespace spillway
