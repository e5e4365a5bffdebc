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

// Speculative decoding. Each cycle grows a DraftTree for each group, from prompt lookup and draft
// steps, then verifies the likeliest nodes in one step of the target model. The answer is always
// that step's own samples; an accepted draft token only means that the next sample is ready too.
//
// A row or a draft step is added only if its expected tokens are worth its time, judged by measured
// step times and acceptance rates.
class Speculator {
 public:
  static constexpr std::size_t max_groups = 32;

  Speculator(Speculation speculation, int step_tokens, KvAllocator& cache);

  // Starts a cycle, if it can, for groups that are all decoding. Until the cycle ends, nothing else
  // may send steps or allocate slots.
  bool begin(std::span<SequenceGroup* const> groups);
  bool active() const { return active_; }
  // Call before a group is removed.
  void drop(const SequenceGroup& group);

  // `hurry` skips further draft steps. If no group is left, ends the cycle and returns nothing.
  std::optional<Step> next_step(bool hurry);
  // Returns how many tokens the answers gained. A verification step ends the cycle.
  int complete(std::span<SampleResult> results);

 private:
  struct DraftState {
    SequenceGroup* group;  // null once dropped
    DraftTree tree;
  };

  // One row of a step: a node of the tree in `drafts_[owner]`.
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
