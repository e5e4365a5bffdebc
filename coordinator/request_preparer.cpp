#include "coordinator/engine.h"
#include "coordinator/generation/interpreter.h"

namespace spillway {

RequestPreparer::RequestPreparer(const Model& model, const Tokenizer* tokenizer, const Plan& plan)
    : interpreter_(std::make_unique<const Interpreter>(
          model, tokenizer, read_checkpoint_settings(model), least_room(plan))) {}

RequestPreparer::~RequestPreparer() = default;

Prepared RequestPreparer::prepare(const Request& request) const {
  return std::make_shared<const PreparedRequest>(interpreter_->prepare(request));
}

std::map<std::string, std::vector<std::string>> RequestPreparer::language_pairs() const {
  return interpreter_->languages().pairs();
}

const std::vector<Token>& prompt_tokens(const PreparedRequest& request) {
  return request.prompt_tokens;
}

}  // namespace spillway
