#include "coordinator/request_preparer.h"

#include <algorithm>

#include "coordinator/generation/interpreter.h"

namespace spillway {

RequestPreparer::RequestPreparer(const Model& model, const Tokenizer* tokenizer, Room room)
    : interpreter_(
          std::make_unique<const Interpreter>(model, tokenizer, read_checkpoint_settings(model))),
      room_(room) {}

RequestPreparer::~RequestPreparer() = default;

Prepared RequestPreparer::prepare(const Request& request) const {
  auto prepared = std::make_shared<const PreparedRequest>(interpreter_->prepare(request));
  room_.check(*prepared);
  return prepared;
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

const MemoryNeed& memory_need(const PreparedRequest& request) { return request.memory; }

std::vector<Bytes> share_claim(Bytes claim, std::span<const Prepared> requests) {
  for (const Prepared& request : requests) claim -= request->memory.fixed;
  std::vector<Bytes> shares;
  for (const Prepared& request : requests) {
    shares.push_back(request->memory.fixed + std::max<Bytes>(claim, 0) / std::ssize(requests));
  }
  return shares;
}

}  // namespace spillway
