#pragma once

#include <cstdint>
#include <limits>

#include "program/plan.h"

// The sizes in a plan, listed once for writing it, reading it and sending it to other ranks.
namespace spillway {

struct PlanField {
  const char* key;  // in a saved plan
  std::int64_t min = 1;
  std::int64_t max = std::numeric_limits<int>::max();
  bool optional = false;  // because earlier releases did not write it
};

void visit_pipeline_fields(auto& pipeline, auto visit) {
  visit(pipeline.steps_in_flight, PlanField{.key = "steps_in_flight", .max = 1 << 16});
  visit(pipeline.step_tokens, PlanField{.key = "step_tokens"});
  visit(pipeline.usual_step_tokens, PlanField{.key = "usual_step_tokens", .optional = true});
  visit(pipeline.min_micro_batch, PlanField{.key = "least_group", .min = 0, .optional = true});
  visit(pipeline.logit_rows, PlanField{.key = "logit_rows"});
  visit(pipeline.cache_slots, PlanField{.key = "cache_slots"});
  visit(pipeline.max_window_slots, PlanField{.key = "window_slots", .optional = true});
  visit(pipeline.warm_slots, PlanField{.key = "warm_slots", .min = 0, .optional = true});
}

void visit_rank_fields(auto& rank, auto visit) {
  visit(rank.threads, PlanField{.key = "threads", .max = 4096});
  visit(rank.page_bytes, PlanField{.key = "page_bytes", .min = 0});
  visit(rank.ring_pages, PlanField{.key = "ring_pages", .min = 0});
}

}  // namespace spillway
