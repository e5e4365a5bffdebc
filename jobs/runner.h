#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "coordinator/engine.h"
#include "jobs/row_format.h"

namespace spillway {

// Rows are read and ordered a window at a time. The next window is queued while a whole one is
// still unfinished, so the engine never runs dry, but each row starts only when it has memory.
constexpr std::size_t window_rows = 4096;

struct ReadyRow {
  ParsedRow row;
  std::vector<Prepared> requests;  // none, and `row.error` set, if any is refused
};

ReadyRow prepare_row(const RequestPreparer& preparer, const RowFormat& format, Row source);

// A job's rows while they are with the engine.
class Runner {
 public:
  Runner(Engine& engine, const RequestPreparer& preparer, const RowFormat& format);
  ~Runner();

  bool idle() const { return !holds_back() && rows_.empty() && finished_.empty(); }
  bool has_room() const { return !holds_back() && requests_.size() <= window_rows; }
  Bytes window_bytes() const { return preparer_.limits().memory.waiting() / 2; }
  void submit(std::vector<Row> window);

  // The rows finished since the last call. Waits up to 0.1 s or, if `more_to_come`, until more rows
  // can be added. Rows lost to a cancellation or a dead rank are left out.
  std::vector<FinishedRow> collect(bool more_to_come);

  // Takes back the rows that the engine has not started.
  void cancel_waiting();

 private:
  struct Inbox;
  struct OpenRow {
    ReadyRow ready;
    std::shared_ptr<MemorySemaphore::Claim> claim;
    std::vector<Answer> answers;
    std::size_t unanswered = 0;
    bool had_all_memory = false;
    bool lost = false;
  };
  struct OpenRequest {
    std::int64_t row = 0;
    std::size_t place = 0;  // among the row's requests
    Ticket ticket = 0;
  };

  bool holds_back() const { return !unprepared_.empty() || !claiming_.empty(); }
  void claim_memory(ReadyRow ready, Bytes bytes);
  void prepare_next_row();
  void start_what_fits();
  void settle(std::uint64_t number, Outcome outcome);

  Engine& engine_;
  const RequestPreparer& preparer_;
  const RowFormat& format_;
  std::shared_ptr<Inbox> inbox_;  // listeners may outlive this
  std::deque<Row> unprepared_;
  std::deque<OpenRow> claiming_;  // until their claims are granted
  std::unordered_map<std::int64_t, OpenRow> rows_;
  std::map<std::uint64_t, OpenRequest> requests_;  // numbered in the order submitted
  std::uint64_t submitted_ = 0;
  std::vector<FinishedRow> finished_;
};

}  // namespace spillway
