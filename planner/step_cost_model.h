#pragma once

#include <span>
#include <vector>

#include "planner/cost_model.h"

// The predicted time of one step through a pipeline.
namespace spillway {

struct StepShape {
  double source_tokens = 0;
  double decoder_tokens = 0;
  double samples = 0;
  double source_keys = 0;  // that a token attends to
  double own_keys = 0;
  double sources_read = 0;  // from the cache, each once for all its beams
  double sequences_read = 0;
  bool draft = false;  // multiplies stand-ins and streams nothing
};

struct StepTiming {
  double latency = 0;   // through an idle pipeline
  double interval = 0;  // between steps in a full one
  std::vector<Busy> busy;
};

// A pipeline, of which only the sizes count, and what its ranks hold.
struct PlacedPipeline {
  const SizedModel& sized;
  const Cluster& cluster;
  const Layout& layout;
  std::span<const WeightPlacement> placements;  // by load
  const Pipeline& pipeline;
};

StepTiming time_step(const PlacedPipeline& placed, const StepShape& step);

}  // namespace spillway
