#pragma once

#include <cstdint>

#include "base/types.h"

namespace spillway {

// What a plan should be fast at.
struct Workload {
  enum class Goal { latency, throughput };
  Goal goal = Goal::throughput;
  std::int64_t requests = 256;  // that could run at once
  int sequences = 1;            // of one request: its beams, or its n
  int prompt_tokens = 64;       // typical; the source, if the model has an encoder
  int answer_tokens = 64;
  // What the plan must be able to hold, for one request.
  int longest_prompt = 64;
  int longest_answer = 64;
  Bytes needed_request_memory = 0;

  // What the plan should also hold if that costs little speed: the length at which answers without
  // `max_tokens` must end, and the memory that all open requests could use.
  int wanted_answer = 0;
  Bytes wanted_request_memory = 0;
  bool capacity_before_speed = false;  // hold as much of both as fits, whatever that costs

  // The KV cache slots of one request: its sequences share the prompt, and each has an answer.
  std::int64_t request_slots(std::int64_t prompt, std::int64_t answer) const {
    return prompt + sequences * answer;
  }
};

}  // namespace spillway
