#include "coordinator/jobs/runner.h"

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "base/error.h"
#include "coordinator/jobs/order.h"

namespace spillway {

// Carries outcomes from the engine's thread, and wakes the job's only when it has work to do.
struct Runner::Inbox {
  using Letters = std::vector<std::pair<std::uint64_t, Outcome>>;

  void post(std::uint64_t number, Outcome outcome) {
    const std::lock_guard lock(mutex);
    letters.emplace_back(number, std::move(outcome));
    if (letters.size() == wanted) arrived.notify_one();
  }

  Letters take(std::size_t count) {
    std::unique_lock lock(mutex);
    wanted = count;
    arrived.wait_for(lock, std::chrono::milliseconds(100), [&] { return letters.size() >= count; });
    return std::exchange(letters, {});
  }

  std::mutex mutex;
  std::condition_variable arrived;
  Letters letters;
  std::size_t wanted = 0;
};

ReadyRow prepare_row(const RequestPreparer& preparer, ParsedRow row) {
  std::vector<Prepared> requests;
  std::int64_t logprobs = 0;
  try {
    for (const Request& request : row.requests) {
      logprobs += most_logprobs(*requests.emplace_back(preparer.prepare(request)));
    }
    check_reply_size(logprobs);
  } catch (const Refusal& refusal) {
    row.error = {RequestError::Kind::invalid, refusal.what()};
    requests.clear();
  }
  return {std::move(row), std::move(requests), logprobs};
}

Runner::Runner(Engine& engine, const RequestPreparer& preparer, const RowFormat& format)
    : engine_(engine), preparer_(preparer), format_(format), inbox_(std::make_shared<Inbox>()) {}

Runner::~Runner() {
  for (const auto& [number, request] : requests_) engine_.cancel(request.ticket);
}

void Runner::submit(std::vector<Row> window) {
  for (Row& source : window) {
    ReadyRow ready = prepare_row(preparer_, format_.parse(std::move(source)));
    if (ready.requests.empty()) {
      finished_.push_back(format_.finish(ready.row, {}));
    } else {
      held_back_.push_back(std::move(ready));
    }
  }
}

void Runner::start_what_fits() {
  std::vector<Prepared> prepared;
  std::vector<std::span<const Token>> prompts;
  std::vector<OpenRequest> owners;
  while (!held_back_.empty() && logprobs_ + held_back_.front().logprobs <= max_open_logprobs) {
    auto& [row, requests, logprobs] = held_back_.front();
    const std::int64_t index = row.source.index;
    for (std::size_t place = 0; place < requests.size(); ++place) {
      prepared.push_back(requests[place]);
      prompts.emplace_back(prompt_tokens(*requests[place]));
      owners.push_back({index, place});
    }
    bytes_ += std::ssize(row.source.text);
    logprobs_ += logprobs;
    rows_.emplace(index, OpenRow{std::move(row), std::vector<Answer>(requests.size()),
                                 requests.size(), logprobs});
    held_back_.pop_front();
  }
  if (prepared.empty()) return;

  const auto order = starting_order(prompts);
  std::vector<Engine::Submission> submissions;
  for (const std::size_t place : order) {
    auto post = [inbox = inbox_, number = submitted_ + submissions.size()](Outcome outcome) {
      inbox->post(number, std::move(outcome));
    };
    submissions.push_back({prepared[place], {.on_done = std::move(post)}, Priority::batch});
  }
  const auto tickets = engine_.submit(std::move(submissions));
  for (std::size_t at = 0; at < order.size(); ++at) {
    owners[order[at]].ticket = tickets[at];
    requests_.emplace(submitted_++, owners[order[at]]);
  }
}

std::vector<FinishedRow> Runner::collect(bool more_to_come) {
  start_what_fits();
  std::size_t wanted = requests_.size();
  if (more_to_come) wanted = has_room() ? 0 : wanted > window_rows ? wanted - window_rows : 1;
  for (auto& [number, outcome] : inbox_->take(wanted)) settle(number, std::move(outcome));
  return std::exchange(finished_, {});
}

void Runner::cancel_waiting() {
  held_back_.clear();
  // Requests start in order, so those that wait are the last.
  auto request = requests_.rbegin();
  for (auto left = engine_.stats().waiting; left > 0 && request != requests_.rend(); --left) {
    engine_.cancel((request++)->second.ticket);
  }
}

void Runner::settle(std::uint64_t number, Outcome outcome) {
  const OpenRequest request = requests_.extract(number).mapped();
  OpenRow& open = rows_.at(request.row);
  if (auto* error = std::get_if<RequestError>(&outcome)) {
    // Neither is the row's fault, so the next run must take it up again.
    open.lost |= error->kind == RequestError::Kind::cancelled || engine_.failure().has_value();
    open.row.error = std::move(*error);
  } else {
    open.answers[request.place] = std::get<Answer>(std::move(outcome));
  }
  if (--open.unanswered > 0) return;
  if (!open.lost) finished_.push_back(format_.finish(open.row, open.answers));
  bytes_ -= std::ssize(open.row.source.text);
  logprobs_ -= open.logprobs;
  rows_.erase(request.row);
}

}  // namespace spillway
