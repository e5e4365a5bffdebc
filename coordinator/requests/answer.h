#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "base/types.h"

namespace spillway {

enum class FinishReason { stop, length };

struct TokenLogprob {
  Token token = 0;
  std::string bytes;  // need not be whole characters
  float logprob = 0;
};

struct PositionLogprobs {
  TokenLogprob chosen;  // the logprob of an echoed prompt's first token is NaN
  std::vector<TokenLogprob> top;
};

// One of a request's `n` answers or, in a stream, a delta of it.
struct Completion {
  int index = 0;
  std::string text;           // with `echo`, the prompt comes first
  std::vector<Token> tokens;  // all after the prompt or start token, forced and end tokens too
  std::vector<PositionLogprobs> logprobs;  // with `echo`, the prompt's come first
  std::optional<FinishReason> finish_reason;
  // Information lost on the way. In a stream, only the last delta has these.
  bool prompt_truncated = false;
  int unknown_tokens = 0;  // each stands for text that the vocabulary cannot spell
};

struct Answer {
  std::vector<Token> prompt_tokens;
  std::vector<Completion> completions;
};

struct RequestError {
  enum class Kind { invalid, too_long, out_of_memory, failed, cancelled };
  Kind kind = Kind::failed;
  std::string message;
};

// A request that exceeds the model's context length or the plan's KV cache.
class LengthRefusal : public Refusal {
 public:
  using Refusal::Refusal;
};

template <typename... Args>
[[noreturn]] void refuse_length(fmt::format_string<Args...> message, Args&&... args) {
  throw LengthRefusal(fmt::format(message, std::forward<Args>(args)...));
}

RequestError error_of(const Refusal& refusal);

const char* name_of(FinishReason reason);

// The unit of `text_offset`.
std::size_t count_characters(std::string_view utf8);

// {"prompt_tokens", "completion_tokens", "total_tokens"}
Json usage_json(std::size_t prompt_tokens, std::size_t completion_tokens);

// Adds to a reply's "prompt_truncated" and "unknown_tokens", which are absent if nothing was lost.
void report_losses(const Completion& completion, Json& reply);

// OpenAI's completions shape: tokens, token_logprobs, top_logprobs and text_offset.
Json logprobs_json(const std::vector<PositionLogprobs>& logprobs, std::size_t text_offset = 0);

}  // namespace spillway
