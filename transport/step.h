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

// What to make of one row of logits, at the rank that holds the head.
struct Pick {
  int row = 0;  // among the segment's tokens

  void serialize(auto& archive) { archive(row); }
};

// The answer to a Pick.
struct Choice {
  Token token = 0;

  void serialize(auto& archive) { archive(token); }
};

// An encoder input. Its cross-attention keys are computed once, in the step that brings `tokens`.
struct Source {
  std::vector<Token> tokens;  // empty if an earlier step encoded it
  std::vector<Slot> slots;

  void serialize(auto& archive) { archive(tokens, slots); }
};

// New decoder tokens of one sequence.
struct Segment {
  std::vector<Token> tokens;
  // Of the whole sequence by position, ending with those that `tokens` will fill. Slots filled by
  // an earlier step or by another segment of this step may be named.
  std::vector<Slot> slots;
  int source = -1;  // index into Step::sources; segments that share one are adjacent
  std::vector<Pick> picks;

  void serialize(auto& archive) { archive(tokens, slots, source, picks); }
};

// Every stage runs the steps that visit it in the order of their ids. A step has at least one
// segment, and its source and segment tokens together are at most Pipeline::step_tokens.
struct Step {
  std::int64_t id = 0;
  std::vector<Source> sources;
  std::vector<Segment> segments;

  void serialize(auto& archive) { archive(id, sources, segments); }
};

struct StepResult {
  int pipeline = 0;
  std::int64_t step = 0;
  std::vector<Choice> choices;  // for each pick of each segment, in order

  void serialize(auto& archive) { archive(pipeline, step, choices); }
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
