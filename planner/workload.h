#pragma once

#include <cstdint>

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
};

}  // namespace spillway
