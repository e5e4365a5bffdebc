#pragma once

#include <algorithm>
#include <cstdint>

#include "base/types.h"
#include "program/plan.h"

// How running sequences are split into micro-batches, the steps in flight in a pipeline. The
// scheduler follows this policy, and the planner predicts with it.
namespace spillway {

struct MicroBatches {
  int count = 1;
  int sequences = 0;  // per micro-batch
  int tokens = 0;     // max per micro-batch, prefill included
};

// One micro-batch per rank keeps every rank busy. More of them fill pipeline bubbles but read the
// weights more often, so they need many sequences each. Any other steps in flight do prefill.
inline MicroBatches split_into_micro_batches(const Pipeline& pipeline, int ranks,
                                             std::int64_t sequences) {
  const std::int64_t worthwhile =
      pipeline.min_micro_batch > 0 ? sequences / pipeline.min_micro_batch : 0;
  const int count =
      std::min<std::int64_t>(pipeline.steps_in_flight, std::max<std::int64_t>(ranks, worthwhile));
  const int each = static_cast<int>(divide_up(sequences, count));
  // The later ranks idle while a large step passes through the first.
  const int usual =
      count > 1 ? std::max(pipeline.usual_step_tokens, each * 5 / 4 + 1) : pipeline.step_tokens;
  return {count, each, std::min(pipeline.step_tokens, usual)};
}

}  // namespace spillway
