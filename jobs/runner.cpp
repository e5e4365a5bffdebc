#include "jobs/runner.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <iterator>
#include <mutex>

#include "base/error.h"
#include "jobs/order.h"

namespace spillway {

namespace {

// The line, whatever else it holds, is kept and then copied into its output.
Bytes copied_line_bytes(const ParsedRow& row) { return 3 * std::ssize(row.source.text); }

}  // namespace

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

ReadyRow prepare_row(const RequestPreparer& preparer, const RowFormat& format, Row source) {
  const RequestLimits& limits = preparer.limits();
  ReadyRow ready{format.parse(std::move(source))};
  try {
    if (!ready.row.error) limits.memory.check_text(std::ssize(ready.row.source.text));
    Bytes memory = 0;
    for (const Request& request : ready.row.requests) {
      memory += memory_need(*ready.requests.emplace_back(preparer.prepare(request))).min_bytes;
      limits.check_memory(memory);
    }
  } catch (const Refusal& refusal) {
    ready.row.error = error_of(refusal);
    ready.requests.clear();
  }
  return ready;
}

Runner::Runner(Engine& engine, const RequestPreparer& preparer, const RowFormat& format)
    : engine_(engine), preparer_(preparer), format_(format), inbox_(std::make_shared<Inbox>()) {}

Runner::~Runner() {
  for (const auto& [number, request] : requests_) engine_.cancel(request.ticket);
}

void Runner::submit(std::vector<Row> window) {
  std::ranges::move(window, std::back_inserter(unprepared_));
}

void Runner::claim_memory(ReadyRow ready, Bytes bytes) {
  auto claim = std::make_shared<MemorySemaphore::Claim>(engine_.memory(), bytes);
  claim->request(/*interactive=*/false);
  const std::size_t requests = ready.requests.size();
  claiming_.push_back({std::move(ready), std::move(claim), std::vector<Answer>(requests), requests,
                       bytes >= engine_.memory()->max_claim()});
}

void Runner::prepare_next_row() {
  ReadyRow ready = prepare_row(preparer_, format_, std::move(unprepared_.front()));
  unprepared_.pop_front();
  if (ready.requests.empty()) return finished_.push_back(format_.finish(ready.row, {}));
  Bytes bytes = copied_line_bytes(ready.row);
  for (const Prepared& request : ready.requests) bytes += memory_need(*request).expected;
  claim_memory(std::move(ready), bytes);
}

void Runner::start_what_fits() {
  std::vector<Engine::Submission> prepared;
  std::vector<std::span<const Token>> prompts;
  std::vector<OpenRequest> owners;
  while (holds_back()) {
    if (claiming_.empty()) {
      prepare_next_row();
      continue;
    }
    if (!claiming_.front().claim->granted()) break;
    const std::int64_t index = claiming_.front().ready.row.source.index;
    const OpenRow& open = rows_.emplace(index, std::move(claiming_.front())).first->second;
    claiming_.pop_front();
    const std::vector<Prepared>& requests = open.ready.requests;
    const auto shares =
        share_claim(open.claim->bytes() - copied_line_bytes(open.ready.row), requests);
    for (std::size_t place = 0; place < requests.size(); ++place) {
      prepared.push_back({requests[place], {}, Priority::batch, open.claim, shares[place]});
      prompts.emplace_back(prompt_tokens(*requests[place]));
      owners.push_back({index, place});
    }
  }
  if (prepared.empty()) return;

  const auto order = starting_order(prompts);
  std::vector<Engine::Submission> submissions;
  for (const std::size_t place : order) {
    auto post = [inbox = inbox_, number = submitted_ + submissions.size()](Outcome outcome) {
      inbox->post(number, std::move(outcome));
    };
    submissions.emplace_back(std::move(prepared[place])).listener.on_done = std::move(post);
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
  // Rows that wait for memory start as soon as a few have given theirs back.
  if (holds_back()) wanted = requests_.size() / 4 + 1;
  for (auto& [number, outcome] : inbox_->take(wanted)) settle(number, std::move(outcome));
  return std::exchange(finished_, {});
}

void Runner::cancel_waiting() {
  unprepared_.clear();
  claiming_.clear();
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
    open.ready.row.error = std::move(*error);
  } else {
    open.answers[request.place] = std::get<Answer>(std::move(outcome));
  }
  if (--open.unanswered > 0) return;

  OpenRow done = std::move(rows_.extract(request.row).mapped());
  if (done.lost) return;
  auto& error = done.ready.row.error;
  const Bytes claimed = done.claim->bytes();
  // The answer outgrew its claim while other rows held the rest, so it restarts with a larger one.
  if (error && error->kind == RequestError::Kind::out_of_memory && !done.had_all_memory) {
    error.reset();
    return claim_memory(std::move(done.ready), 2 * claimed);
  }
  finished_.push_back(format_.finish(done.ready.row, done.answers));
}

}  // namespace spillway
