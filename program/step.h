#pragma once

#include <cstdint>
#include <vector>

#include "base/types.h"

// One pass of a packed batch through the model, and what comes back. Workers keep nothing between
// steps but the contents of the cache, so a step says all that there is to know.
namespace spillway {

// The place of one token's keys and values in every layer's cache. Pages are one token long, so
// sharing a prefix never needs a copy.
using Slot = std::int32_t;

struct ScoredToken {
  Token token = 0;
  float score = 0;

  void serialize(auto& archive) { archive(token, score); }
};

// Changes to a row's scores, in the order in which they apply.
struct Penalties {
  std::vector<ScoredToken> biases;  // added; minus infinity bans a token
  std::vector<Token> history;       // the sequence so far; never sent, since the workers know it
  int answer_start = 0;             // in `history`; presence and frequency count from here
  float repetition = 1;
  float presence = 0;
  float frequency = 0;
  int no_repeat_ngram_size = 0;

  bool needs_history() const {
    return repetition != 1 || presence != 0 || frequency != 0 || no_repeat_ngram_size > 0;
  }

  void serialize(auto& archive) {
    archive(biases, answer_start, repetition, presence, frequency, no_repeat_ngram_size);
  }
};

struct Sampling {
  float temperature = 0;  // 0 is greedy
  int top_k = 0;          // 0 is all
  float top_p = 1;
  float min_p = 0;
  std::uint64_t key = 0;  // of the noise

  void serialize(auto& archive) { archive(temperature, top_k, top_p, min_p, key); }
};

// What to make of one row of logits, at the rank that holds the head.
struct SampleRequest {
  int row = 0;        // among the segment's tokens; a segment's picks name rising rows
  Token forced = -1;  // chosen whatever the scores are
  Penalties penalties;
  Sampling sampling;
  // For beam search: how many of the best tokens to list instead of choosing one. Penalties then
  // apply to log-probabilities, which `renormalize` makes sum to one again.
  int candidates = 0;
  bool renormalize = false;
  int logprobs = -1;  // alternatives to report; -1 skips the chosen token's log-probability too

  void serialize(auto& archive) {
    archive(row, forced, penalties, sampling, candidates, renormalize, logprobs);
  }
};

struct Candidate {
  Token token = 0;
  float score = 0;  // after penalties
  float logprob = 0;

  void serialize(auto& archive) { archive(token, score, logprob); }
};

// The answer to a Pick. Log-probabilities are the model's own, before penalties and temperature.
struct SampleResult {
  bool finite = true;  // if the logits were not, nothing else is set
  Token token = -1;    // none if all are banned, or if the pick asked for candidates
  float logprob = 0;
  std::vector<ScoredToken> top;       // best first
  std::vector<Candidate> candidates;  // best first, without banned tokens

  void serialize(auto& archive) { archive(finite, token, logprob, top, candidates); }
};

// A sequence is known to the workers by the slot of its last token: see SequenceTable.
constexpr Slot empty_sequence = -1;

// An encoder input. Its cross-attention keys are computed once, in the step that brings `tokens`.
struct Source {
  std::vector<Token> tokens;  // empty if an earlier step encoded it
  std::vector<Slot> slots;    // for `tokens`
  Slot sequence = empty_sequence;

  void serialize(auto& archive) { archive(tokens, slots, sequence); }
};

// New decoder tokens of one sequence.
struct Segment {
  std::vector<Token> tokens;
  std::vector<Slot> slots;  // for `tokens`
  // What they continue, which an earlier step or an earlier segment of this step has computed.
  Slot sequence = empty_sequence;
  std::vector<Slot> window_slots;  // in KvGroup::windowed; empty if they are `slots`
  int source = -1;                 // index into Step::sources; segments that share one are adjacent
  std::vector<SampleRequest> samples;

  void serialize(auto& archive) { archive(tokens, slots, sequence, window_slots, source, samples); }
};

// Every stage runs the steps that visit it in the order of their ids. A step has at least one
// segment, and its source and segment tokens together are at most Pipeline::step_tokens.
struct Step {
  std::int64_t id = 0;
  std::vector<Source> sources;
  std::vector<Segment> segments;
  bool draft =
      false;  // a guess at the model's answer, with RankPlan::self_draft_weights for paged weights

  void serialize(auto& archive) { archive(id, sources, segments, draft); }
};

struct StepResult {
  int pipeline = 0;
  std::int64_t step = 0;
  std::vector<SampleResult> results;  // for each pick of each segment, in order

  void serialize(auto& archive) { archive(pipeline, step, results); }
};

// One stage's share of one step, in seconds; `start` counts from the Unix epoch.
struct StageTiming {
  int pipeline = 0;
  int stage = 0;
  std::int64_t step = 0;
  double start = 0;
  double compute = 0;
  double disk_wait = 0;
  double link_wait = 0;  // before `start`, while the step was known but its activations not here

  void serialize(auto& archive) {
    archive(pipeline, stage, step, start, compute, disk_wait, link_wait);
  }
};

}  // namespace spillway
