#include "coordinator/request_preparer.h"

#include <algorithm>

#include "base/error.h"
#include "coordinator/generation/interpreter.h"

namespace spillway {

RequestPreparer::RequestPreparer(const Model& model, const Tokenizer* tokenizer, Room room)
    : interpreter_(std::make_unique<const Interpreter>(model, tokenizer,
                                                       read_checkpoint_settings(model), room)) {}

RequestPreparer::~RequestPreparer() = default;

Prepared RequestPreparer::prepare(const Request& request) const {
  return std::make_shared<const PreparedRequest>(interpreter_->prepare(request));
}

int RequestPreparer::answers_to(const Request& request) const {
  return interpreter_->settings(request).answers;
}

std::map<std::string, std::vector<std::string>> RequestPreparer::language_pairs() const {
  return interpreter_->languages().pairs();
}

const std::vector<Token>& prompt_tokens(const PreparedRequest& request) {
  return request.prompt_tokens;
}

std::int64_t most_logprobs(const PreparedRequest& request) {
  const Settings& settings = request.settings;
  std::int64_t positions = 0;
  for (const Part& part : request.parts) positions += part.max_tokens;
  positions = std::min<std::int64_t>(positions, settings.max_tokens);
  if (settings.scores_prompt) positions += std::ssize(request.prompt_tokens);
  return positions * settings.answers * (settings.logprobs + 1);
}

void check_reply_size(std::int64_t logprobs) {
  if (logprobs <= max_open_logprobs) return;
  refuse(
      "the reply could hold {} log-probabilities, and the limit is {}: lower `logprobs`, "
      "`max_tokens` or `n`",
      logprobs, max_open_logprobs);
}

}  // namespace spillway
