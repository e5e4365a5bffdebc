#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/scheduling/kv_allocator.h"
#include "coordinator/scheduling/sequence_group.h"
#include "coordinator/speculation/draft_tree.h"
#include "coordinator/speculation/step_cost.h"

namespace spillway {

struct Speculation {
  bool enabled = false;
  bool has_draft = false;  // whether the workers can run draft steps
  std::function<std::chrono::steady_clock::time_point()> clock = std::chrono::steady_clock::now;
};

// Gets several tokens from one pass through the weights. A cycle grows a tree of guesses for each
// task, from repeats in its text and from draft steps, then runs the likeliest guesses in one real
// step. That step's own choices make the answer; a right guess only means that the next choice is
// there already.
//
// A row or a draft step is added only if the tokens that it is likely to gain are worth more than
// its time, going by the measured times and by how often guesses have been right.
class Speculator {
 public:
  static constexpr std::size_t max_groups = 32;

  Speculator(Speculation speculation, int step_tokens, KvAllocator& cache);

  // Starts a cycle for tasks that are all decoding, unless it cannot. Until the cycle ends, nobody
  // else may send steps or take slots.
  bool begin(std::span<SequenceGroup* const> groups);
  bool active() const { return active_; }
  // Before a task is removed.
  void drop(const SequenceGroup& group);

  // `hurry` skips further drafts. Ends the cycle and gives nothing if no task is left.
  std::optional<Step> next_step(bool hurry);
  // Returns the tokens added to answers; any but a draft step ends the cycle.
  int complete(std::span<SampleResult> results);

 private:
  struct DraftState {
    SequenceGroup* group;  // null once dropped
    DraftTree tree;
  };

  // A node, and the row of a step that runs it.
  struct Row {
    int owner;
    int node;
    bool operator==(const Row&) const = default;
  };

  DraftTree::Node& node_at(Row row) { return drafts_[row.owner].tree.nodes()[row.node]; }
  double token_seconds() const;

  std::vector<Row> likeliest(bool draft, double min_chance);
  std::vector<Row> rows_to_draft();
  Slot fork(Slot sequence, Token token);
  void add_row(Step& step, Row row, const Row* previous);
  int accept(int owner, std::span<SampleResult> results);
  void release(DraftState& drafts);
  void end_cycle();

  Speculation speculation_;
  int max_rows_;
  KvAllocator* cache_;
  AcceptanceRate acceptance_;
  StepCost draft_cost_;
  StepCost real_cost_;
  double tokens_ = 0;  // in recent cycles
  double seconds_ = 0;
  int cycles_without_draft_ = 0;
  bool sits_one_out_ = false;

  // The cycle:
  bool active_ = false;
  std::vector<DraftState> drafts_;
  WindowAllocator::Pins pins_;
  std::vector<Row> rows_;  // of the step in flight
  bool drafting_ = false;
  int drafts_in_cycle_ = 0;
  std::chrono::steady_clock::time_point began_;
  std::chrono::steady_clock::time_point sent_;
};

}  // namespace spillway
