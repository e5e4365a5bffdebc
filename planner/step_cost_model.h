#pragma once

#include <vector>

#include "planner/cost_model.h"

// The predicted time of one step through a pipeline.
namespace spillway {

struct StepShape {
  double source_tokens = 0;
  double decoder_tokens = 0;
  double samples = 0;
  double source_keys = 0;   // that each token attends to, in the source
  double own_keys = 0;      // and in its own sequence
  double sources_read = 0;  // from the KV cache, each once for all of its beams
  double sequences_read = 0;
  bool draft = false;  // uses the 4-bit copies and streams nothing
};

struct StepTiming {
  double latency = 0;   // through an idle pipeline
  double interval = 0;  // between steps in a full pipeline
  std::vector<Busy> busy;
};

StepTiming time_step(const PlacedPipeline& placed, const StepShape& step);

}  // namespace spillway
