#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "coordinator/engine.h"
#include "coordinator/jobs/row_format.h"

namespace spillway {

// Rows are read, ordered and submitted a window at a time. The next goes in while a whole window
// is still unfinished, so the engine never runs dry and memory holds at most two.
constexpr std::size_t window_rows = 4096;
constexpr Bytes window_bytes = 8 * mib;

struct ReadyRow {
  ParsedRow row;
  std::vector<Prepared> requests;  // none, and `row.error` set, if any is refused
  std::int64_t logprobs = 0;       // the most that its answers could hold
};

ReadyRow prepare_row(const RequestPreparer& preparer, ParsedRow row);

// A job's rows while they are with the engine.
class Runner {
 public:
  Runner(Engine& engine, const RequestPreparer& preparer, const RowFormat& format);
  // Cancels what is left.
  ~Runner();

  bool idle() const { return held_back_.empty() && rows_.empty() && finished_.empty(); }
  bool has_room() const {
    return held_back_.empty() && requests_.size() <= window_rows && bytes_ <= window_bytes;
  }

  void submit(std::vector<Row> window);

  // The rows that have finished since the last call. Waits up to a tenth of a second, or until
  // there is room if `more_to_come`. Rows lost to a cancellation or a dead rank are left out.
  std::vector<FinishedRow> collect(bool more_to_come);

  // Takes back the rows that the engine has not started.
  void cancel_waiting();

 private:
  struct Inbox;
  struct OpenRow {
    ParsedRow row;
    std::vector<Answer> answers;
    std::size_t unanswered = 0;
    std::int64_t logprobs = 0;
    bool lost = false;
  };
  struct OpenRequest {
    std::int64_t row = 0;
    std::size_t place = 0;  // among the row's requests
    Ticket ticket = 0;
  };

  void start_what_fits();
  void settle(std::uint64_t number, Outcome outcome);

  Engine& engine_;
  const RequestPreparer& preparer_;
  const RowFormat& format_;
  std::shared_ptr<Inbox> inbox_;    // listeners may outlive this
  std::deque<ReadyRow> held_back_;  // until their log-probabilities have room
  std::unordered_map<std::int64_t, OpenRow> rows_;
  std::map<std::uint64_t, OpenRequest> requests_;  // numbered in the order submitted
  std::uint64_t submitted_ = 0;
  Bytes bytes_ = 0;            // of the text of `rows_`
  std::int64_t logprobs_ = 0;  // of `rows_`
  std::vector<FinishedRow> finished_;
};

}  // namespace spillway
