#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "coordinator/decoding/decode_strategy.h"
#include "coordinator/scheduling/kv_allocator.h"
#include "program/step.h"

namespace spillway {

// A search together with its slots in one pipeline's cache. It can give them all up at any time,
// even with steps in flight, and then computes them again.
class SequenceGroup {
 public:
  // Which question a Choice answers: a sequence's next token, or the score of a prompt's token.
  static constexpr int prompt_score = -1;

  // What a step has to bring for the task to get on.
  struct Need {
    int minimum = 0;  // a source cannot be split, and comes with a token of the decoder
    int all = 0;
  };

  SequenceGroup(std::unique_ptr<DecodeStrategy> strategy, KvAllocator& cache);

  const DecodeStrategy& strategy() const { return *strategy_; }
  bool finished() const { return strategy_->sequences().empty(); }
  int sequences_ready() const { return std::ssize(chains_) - asked_; }
  // Of those sequences and their source, the tokens that have no slots yet.
  int tokens_ready() const;

  // Takes up whatever the cache has of its next sequence, and says what is left. `all` may be too
  // many when beams are computed again.
  Need prepare();
  // Adds at most `tokens` to the step, which must be at least `prepare().least` and available in
  // the cache. Returns how many, and lists in `questions` what each new pick is about.
  int add_to(Step& step, int tokens, std::vector<int>& questions);
  // Returns whether the round ended.
  bool receive(int question, SampleResult sampled);

  // Whether it is one sequence of which only the last token has yet to go through the model.
  bool is_decoding() const;
  Slot source_sequence() const { return last_of({}); }
  Slot decoded_sequence() const { return chains_.front().back(); }
  // Ends a round of a decoding task whose last token somebody else has run, in a scratch slot.
  void adopt(Slot slot, SampleResult sampled);

  void release();
  // Between steps: lets go of the slots that have left its sliding window.
  void slide_window();

  // Slots still to take before the answer has `answer_tokens`, and those it will then have.
  int slots_to_come(int answer_tokens) const;
  int slots_at(int answer_tokens) const;
  // Of the prompt, how many the cache had when the task first ran.
  int reused_tokens() const { return reused_tokens_; }

 private:
  using Chain = std::vector<Slot>;  // a sequence's slots so far, of which it holds the last

  Slot last_of(const Chain& chain) const;
  void reuse_slots();
  void fork_from_sibling();
  void follow_prefix();
  bool start_over();
  void add_source(Step& step);
  Segment next_segment(int tokens, std::vector<int>& questions);
  void end_round();

  std::unique_ptr<DecodeStrategy> strategy_;
  KvAllocator* cache_;
  Chain source_;
  std::vector<Chain> chains_;  // by sequence
  WindowAllocator::Pins pins_;
  bool supersedes_ =
      false;  // whether the next token replaces a copy that can no longer be continued
  // In this round:
  int asked_ = 0;       // sequences that have been sent whole
  int next_asked_ = 0;  // the next position of the next sequence that wants a pick
  int answered_ = 0;
  std::vector<SampleResult> results_;
  bool started_ = false;
  bool has_followed_ = false;  // slots that another task filled
  bool may_follow_ = true;
  int reused_tokens_ = 0;
};

}  // namespace spillway
