#include "coordinator/requests/request_limits.h"

#include <algorithm>

#include "base/error.h"
#include "base/size.h"
#include "coordinator/memory_semaphore.h"
#include "coordinator/requests/answer.h"
#include "coordinator/requests/prepared_request.h"
#include "program/plan.h"

namespace spillway {
namespace {

// At best, beams share all but their last token. An answer's last token never enters the KV cache.
void check_answer(const RequestLimits& limits, const PromptPart& part, int beams, int answer) {
  const auto prompt = std::ssize(part.source.empty() ? part.prefix : part.source);
  const auto slots =
      std::ssize(part.source) + std::ssize(part.prefix) + (answer > 1 ? answer + beams - 2 : 0);
  if (slots <= limits.cache_slots) return;
  refuse_length(
      "a prompt of {} tokens and an answer of {} need {} tokens in the KV cache, and this run's "
      "plan holds {}; raise --max-memory",
      prompt, answer, slots, limits.cache_slots);
}

}  // namespace

void RequestMemory::check_text(Bytes size) const {
  if (size <= max_text()) return;
  refuse("the line has {}, and this run has memory to tokenize {}; raise --max-memory",
         format_size(size), format_size(max_text()));
}

void RequestLimits::check(const PreparedRequest& request) const {
  for (const PromptPart& part : request.parts) {
    if (std::ssize(part.source) >= step_tokens) {
      refuse_length(
          "the prompt has {} tokens, and this run's plan encodes at most {}; raise --max-memory",
          part.source.size(), step_tokens - 1);
    }
    check_answer(*this, part, request.settings.beams, certain_answer(request.settings, part));
  }
  check_memory(request.memory.min_bytes);
}

void RequestLimits::check_max_tokens(const PreparedRequest& request) const {
  // The sentences of a translation share the limit, and each ends long before it.
  if (!request.settings.names_max_tokens() || request.parts.size() != 1) return;
  check_answer(*this, request.parts[0], request.settings.beams, request.parts[0].max_tokens);
}

void RequestLimits::check_memory(Bytes bytes) const {
  const Bytes max_claim = MemorySemaphore::max_claim(memory.running());
  if (bytes <= max_claim) return;
  refuse(
      "the request and its reply need {}, and this run's plan has {} for them; lower `n`, "
      "`logprobs` or the lengths, or raise --max-memory",
      format_size(bytes), format_size(max_claim));
}

RequestLimits request_limits(const Plan& plan) {
  RequestLimits limits{.memory = {plan.request_memory}};
  for (const Pipeline& pipeline : plan.pipelines) {
    limits.step_tokens = std::min(limits.step_tokens, pipeline.step_tokens);
    limits.cache_slots = std::min(limits.cache_slots, pipeline.cache_slots);
  }
  return limits;
}

}  // namespace spillway
