#pragma once

#include <cstdint>
#include <vector>

#include "base/types.h"

// A step is one forward pass of a packed batch. Between steps, workers keep only the KV cache and
// their SequenceTable.
namespace spillway {

// The index of one token's keys and values in every layer's KV cache. This is paged attention with
// a page size of one token, so sharing a prefix never needs a copy.
using Slot = std::int32_t;

struct ScoredToken {
  Token token = 0;
  float score = 0;

  void serialize(auto& archive) { archive(token, score); }
};

// Token t is bit t % 32 of word t / 32.
using TokenMask = std::vector<std::uint32_t>;

// Changes to a row of logits, in the order in which they apply.
struct Penalties {
  TokenMask allowed;                // the rest are banned; empty allows every token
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
    archive(allowed, biases, answer_start, repetition, presence, frequency, no_repeat_ngram_size);
  }
};

struct Sampling {
  float temperature = 0;  // 0 is greedy
  int top_k = 0;          // 0 keeps every token
  float top_p = 1;
  float min_p = 0;
  std::uint64_t key = 0;  // seeds the sampling noise

  void serialize(auto& archive) { archive(temperature, top_k, top_p, min_p, key); }
};

// How to sample one row of logits. It runs on the rank that holds the LM head.
struct SampleRequest {
  int row = 0;        // among the segment's tokens; a segment's samples are in row order
  Token forced = -1;  // if set, chosen whatever the logits are
  Penalties penalties;
  Sampling sampling;
  // For beam search: return this many top tokens instead of sampling one. Penalties then apply to
  // log-probabilities, and `renormalize` applies log-softmax again afterwards.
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

// Log-probabilities are the model's own, before penalties and temperature.
struct SampleResult {
  bool finite = true;  // false if the logits had a NaN or infinity; nothing else is then set
  Token token = -1;    // -1 if every token is banned, or if candidates were requested
  float logprob = 0;
  std::vector<ScoredToken> top;       // best first
  std::vector<Candidate> candidates;  // best first, without banned tokens

  void serialize(auto& archive) { archive(finite, token, logprob, top, candidates); }
};

// Workers identify a sequence by the slot of its last token: see SequenceTable.
constexpr Slot empty_sequence = -1;

// An encoder input. Its cross-attention keys are computed once, in the step that brings `tokens`.
struct Source {
  std::vector<Token> tokens;  // empty if an earlier step encoded it
  std::vector<Slot> slots;    // for `tokens`
  Slot sequence = empty_sequence;

  void serialize(auto& archive) { archive(tokens, slots, sequence); }
};

// New decoder tokens of one sequence: a chunk of prefill, or a token to decode.
struct Segment {
  std::vector<Token> tokens;
  std::vector<Slot> slots;  // for `tokens`
  // The sequence that they extend, computed by an earlier step or an earlier segment of this one.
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
  // A speculative draft pass, which uses RankPlan::self_draft_weights in place of paged weights.
  bool draft = false;

  void serialize(auto& archive) { archive(id, sources, segments, draft); }
};

struct StepResult {
  int pipeline = 0;
  std::int64_t step = 0;
  std::vector<SampleResult> samples;  // one for each SampleRequest of each segment, in order

  void serialize(auto& archive) { archive(pipeline, step, samples); }
};

// Where one stage's time went in one step, in seconds; `start` counts from the Unix epoch.
struct StageTiming {
  int pipeline = 0;
  int stage = 0;
  std::int64_t step = 0;
  double start = 0;
  double compute = 0;
  double disk_wait = 0;
  double link_wait = 0;  // before `start`, waiting for the step's activations

  void serialize(auto& archive) {
    archive(pipeline, stage, step, start, compute, disk_wait, link_wait);
  }
};

}  // namespace spillway
