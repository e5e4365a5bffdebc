#include "coordinator/requests/request_preparer.h"

#include <algorithm>

#include "coordinator/requests/request_processor.h"

namespace spillway {

RequestPreparer::RequestPreparer(const Model& model, const Tokenizer* tokenizer,
                                 RequestLimits limits)
    : processor_(std::make_unique<const RequestProcessor>(model, tokenizer,
                                                          read_checkpoint_settings(model))),
      limits_(limits) {}

RequestPreparer::~RequestPreparer() = default;

Prepared RequestPreparer::prepare(const Request& request) const {
  auto prepared = std::make_shared<const PreparedRequest>(processor_->prepare(request));
  limits_.check(*prepared);
  return prepared;
}

int RequestPreparer::answers_to(const Request& request) const {
  return processor_->settings(request).answers;
}

std::map<std::string, std::vector<std::string>> RequestPreparer::language_pairs() const {
  return processor_->languages().pairs();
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
