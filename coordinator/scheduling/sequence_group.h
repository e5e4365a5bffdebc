#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "coordinator/decoding/decode_strategy.h"
#include "coordinator/scheduling/kv_allocator.h"
#include "program/step.h"

namespace spillway {

// A DecodeStrategy with its slots in one pipeline's KV cache. It can be preempted at any time, even
// with steps in flight, and then recomputes them.
class SequenceGroup {
 public:
  // A SampleRequest's target is the index of the sequence that it extends, or else this.
  static constexpr int prompt_score = -1;

  // The tokens that the group needs in a step to make progress, and all that it could use.
  struct Need {
    int min_tokens = 0;  // a source cannot be split, and comes with one decoder token
    int all = 0;
  };

  SequenceGroup(std::unique_ptr<DecodeStrategy> strategy, KvAllocator& cache);

  const DecodeStrategy& strategy() const { return *strategy_; }
  bool finished() const { return strategy_->sequences().empty(); }
  int sequences_ready() const { return std::ssize(chains_) - sequences_sent_; }
  // The tokens of those sequences and their source that have no slots yet.
  int tokens_ready() const;

  // Reuses any cached prefix of its next sequence, and returns what is left to compute. `all` may
  // be an overestimate when beams are recomputed.
  Need prepare();
  // Chunked prefill: adds at most `tokens` to the step, and returns how many. `tokens` must be at
  // least `prepare().min_tokens` and fit the KV cache. Appends each new SampleRequest's target.
  int add_to(Step& step, int tokens, std::vector<int>& targets);
  // Returns whether the round ended.
  bool receive(int target, SampleResult sampled);

  // Whether it is one sequence of which only the last token has yet to go through the model.
  bool is_decoding() const;
  Slot source_sequence() const { return last_of({}); }
  Slot decoded_sequence() const { return chains_.front().back(); }
  // Ends a round whose last token the Speculator has run in a scratch slot.
  void adopt(Slot slot, SampleResult sampled);

  void release();
  // Between steps: unpins the slots that have left the sliding window.
  void slide_window();

  // For an answer of `answer_tokens`: the slots still to allocate, and the total.
  int slots_to_come(int answer_tokens) const;
  int slots_at(int answer_tokens) const;
  // The prompt tokens that prefix caching supplied when the group first ran.
  int reused_tokens() const { return reused_tokens_; }

 private:
  using Chain = std::vector<Slot>;  // a sequence's slots so far; the group holds the last

  Slot last_of(const Chain& chain) const;
  void reuse_slots();
  void fork_from_sibling();
  void follow_prefix();
  bool start_over();
  void add_source(Step& step);
  Segment next_segment(int tokens, std::vector<int>& targets);
  void end_round();

  std::unique_ptr<DecodeStrategy> strategy_;
  KvAllocator* cache_;
  Chain source_;
  std::vector<Chain> chains_;  // by sequence
  WindowAllocator::Pins pins_;
  // Whether the next token replaces a cached copy that can no longer be continued.
  bool supersedes_ = false;
  // In this round:
  int sequences_sent_ = 0;
  int next_sample_position_ = 0;  // in the next sequence to be sent
  int results_received_ = 0;
  std::vector<SampleResult> results_;
  bool started_ = false;
  bool has_followed_ = false;  // whether it reused slots that another group filled
  bool may_follow_ = true;
  int reused_tokens_ = 0;
};

}  // namespace spillway
