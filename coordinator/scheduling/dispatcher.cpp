#include "coordinator/scheduling/dispatcher.h"

#include <algorithm>
#include <utility>

#include "base/size.h"

namespace spillway {

Dispatcher::Dispatcher(const std::vector<SchedulerConfig>& pipelines, const Tokenizer* tokenizer)
    : tokenizer_(tokenizer), schedulers_(pipelines.begin(), pipelines.end()) {}

void Dispatcher::favor_latency() {
  for (Scheduler& scheduler : schedulers_) scheduler.favor_latency();
}

void Dispatcher::open(Ticket ticket, Engine::Submission submission) {
  auto& request = open_[ticket] = std::make_unique<OpenRequest>(
      OpenRequest{.request = submission.request,
                  .listener = std::move(submission.listener),
                  .reply = Reply(*submission.request, tokenizer_),
                  .claim = std::move(submission.claim),
                  .spare_memory = submission.claimed - submission.request->memory.fixed});
  for (auto& strategy : start_strategies(request->reply)) {
    Scheduler& scheduler = *std::ranges::min_element(schedulers_, {}, &Scheduler::groups);
    const bool interactive = submission.priority == Priority::interactive;
    request->groups.emplace_back(&scheduler,
                                 scheduler.add(std::move(strategy), ticket, interactive));
  }
  if (request->reply.finished()) review(ticket);
}

void Dispatcher::close(Ticket ticket, const RequestError& error) {
  if (open_.contains(ticket)) retire(ticket, error);
}

void Dispatcher::close_all(const RequestError& error) {
  while (!open_.empty()) retire(open_.begin()->first, error);
}

std::optional<Step> Dispatcher::next_step(int pipeline) {
  Scheduler& scheduler = schedulers_[pipeline];
  while (true) {
    std::optional<Step> step = scheduler.next_step();
    const auto overflow = scheduler.take_overflow();
    if (step || !overflow) return step;
    close(overflow->owner,
          {RequestError::Kind::too_long,
           fmt::format(
               "the answer had not ended after {} tokens, when it filled the {} tokens that "
               "this run's plan holds in the KV cache; set `max_tokens` or raise --max-memory",
               overflow->generated, scheduler.cache().capacity())});
  }
}

void Dispatcher::complete(StepResult result) {
  Scheduler& scheduler = schedulers_.at(result.pipeline);
  for (const auto& [ticket, rounds] : scheduler.complete(std::move(result))) {
    charge(ticket, rounds);
    review(ticket);
  }
}

bool Dispatcher::has_steps_in_flight() const {
  return std::ranges::any_of(schedulers_, &Scheduler::has_steps_in_flight);
}

void Dispatcher::charge(Ticket ticket, int rounds) {
  const auto found = open_.find(ticket);
  if (found == open_.end() || !found->second->claim) return;
  OpenRequest& request = *found->second;
  request.spare_memory -= rounds * request.request->memory.per_round;
  if (request.spare_memory >= 0 || request.claim->grow(-std::exchange(request.spare_memory, 0)))
    return;
  retire(ticket,
         RequestError{
             RequestError::Kind::out_of_memory,
             fmt::format("the reply outgrew {}, and this run's plan has no more memory "
                         "for it; lower `n`, `logprobs` or `max_tokens`, or raise --max-memory",
                         format_size(request.claim->bytes()))});
}

void Dispatcher::review(Ticket ticket) {
  const auto found = open_.find(ticket);
  if (found == open_.end()) return;
  const OpenRequest& request = *found->second;
  if (const auto& reason = request.reply.error()) {
    retire(ticket, RequestError{RequestError::Kind::failed, *reason});
  } else if (request.reply.finished()) {
    retire(ticket, std::nullopt);
  } else if (request.listener.on_delta) {
    streaming_.push_back(ticket);
  }
}

void Dispatcher::retire(Ticket ticket, std::optional<RequestError> error) {
  OpenRequest& request = *retired_.emplace_back(std::move(open_.extract(ticket).mapped()));
  for (const auto& [scheduler, id] : request.groups) scheduler->remove(id);
  request.error = std::move(error);
}

void Dispatcher::notify() {
  const auto stream = [](OpenRequest& request) {
    if (!request.listener.on_delta) return;
    for (const Completion& delta : request.reply.take_deltas()) request.listener.on_delta(delta);
  };
  for (const Ticket ticket : std::exchange(streaming_, {})) {
    if (const auto found = open_.find(ticket); found != open_.end()) stream(*found->second);
  }
  // A request leaves the list only as its last call is made, in case a listener throws.
  while (!retired_.empty()) {
    if (!retired_.front()->error) stream(*retired_.front());
    const auto request = std::move(retired_.front());
    retired_.pop_front();
    request->listener.on_done(request->error ? Outcome(*request->error)
                                             : Outcome(request->reply.take_answer()));
  }
}

EngineStats Dispatcher::stats() const {
  EngineStats stats;
  for (const Scheduler& scheduler : schedulers_) {
    const Scheduler::Counts& counts = scheduler.counts();
    stats.running += static_cast<std::int64_t>(scheduler.running_owners());
    stats.cache_slots += scheduler.cache().capacity();
    stats.cache_slots_used += scheduler.cache().held();
    stats.steps += counts.steps;
    stats.prompt_tokens += counts.prompt_tokens;
    stats.reused_prompt_tokens += counts.reused_prompt_tokens;
    stats.generated_tokens += counts.generated_tokens;
    stats.preemptions += counts.preemptions;
  }
  stats.running = std::min<std::int64_t>(stats.running, std::ssize(open_));
  stats.waiting = std::ssize(open_) - stats.running;
  return stats;
}

}  // namespace spillway
