#include "coordinator/generation/dispatcher.h"

#include <algorithm>
#include <utility>

namespace spillway {

Dispatcher::Dispatcher(const std::vector<Capacity>& pipelines, const Tokenizer* tokenizer)
    : tokenizer_(tokenizer), schedulers_(pipelines.begin(), pipelines.end()) {}

void Dispatcher::open(Ticket ticket, Engine::Submission submission) {
  auto& request = open_[ticket] =
      std::make_unique<OpenRequest>(OpenRequest{.request = submission.request,
                                                .listener = std::move(submission.listener),
                                                .reply = Reply(*submission.request, tokenizer_)});
  for (auto& search : start_searches(request->reply)) {
    Scheduler& scheduler = *std::ranges::min_element(schedulers_, {}, &Scheduler::tasks);
    const bool urgent = submission.priority == Priority::interactive;
    request->tasks.emplace_back(&scheduler, scheduler.add(std::move(search), ticket, urgent));
  }
  if (request->reply.finished()) review(ticket);
}

void Dispatcher::close(Ticket ticket, const RequestError& error) {
  if (open_.contains(ticket)) retire(ticket, error);
}

void Dispatcher::close_all(const RequestError& error) {
  while (!open_.empty()) retire(open_.begin()->first, error);
}

void Dispatcher::complete(StepResult result) {
  Scheduler& scheduler = schedulers_.at(result.pipeline);
  for (const Ticket ticket : scheduler.complete(std::move(result))) review(ticket);
}

bool Dispatcher::has_steps_in_flight() const {
  return std::ranges::any_of(schedulers_, &Scheduler::has_steps_in_flight);
}

void Dispatcher::review(Ticket ticket) {
  const auto found = open_.find(ticket);
  if (found == open_.end()) return;
  const OpenRequest& request = *found->second;
  if (const auto& reason = request.reply.error()) {
    retire(ticket, RequestError{RequestError::Kind::failed, *reason});
  } else if (request.reply.finished()) {
    retire(ticket, std::nullopt);
  } else if (request.listener.on_piece) {
    streaming_.push_back(ticket);
  }
}

void Dispatcher::retire(Ticket ticket, std::optional<RequestError> error) {
  OpenRequest& request = *retired_.emplace_back(std::move(open_.extract(ticket).mapped()));
  for (const auto& [scheduler, id] : request.tasks) scheduler->remove(id);
  request.error = std::move(error);
}

void Dispatcher::notify() {
  const auto stream = [](OpenRequest& request) {
    if (!request.listener.on_piece) return;
    for (const Completion& piece : request.reply.take_pieces()) request.listener.on_piece(piece);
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
