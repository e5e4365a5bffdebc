#include "coordinator/requests/request_preparer.h"

#include <algorithm>

#include "coordinator/constraints/grammar_cache.h"
#include "coordinator/requests/request_processor.h"

namespace spillway {

RequestPreparer::RequestPreparer(const Model& model, const Tokenizer* tokenizer,
                                 RequestLimits limits)
    : processor_(std::make_unique<const RequestProcessor>(model, tokenizer,
                                                          read_checkpoint_settings(model))),
      grammars_(
          std::make_unique<GrammarCache>(tokenizer, model.vocabulary, limits.memory.grammars())),
      limits_(limits) {}

RequestPreparer::~RequestPreparer() = default;

Prepared RequestPreparer::prepare(const Request& request) const {
  auto prepared = std::make_shared<PreparedRequest>(processor_->prepare(request));
  if (request.constraint) {
    auto [grammar, unshared] = grammars_->find_or_compile(*request.constraint);
    prepared->grammar = std::move(grammar);
    prepared->memory.add_fixed(unshared);
  }
  limits_.check(*prepared);
  return prepared;
}

bool RequestPreparer::must_compile(const Request& request) const {
  return request.constraint && !grammars_->has(*request.constraint);
}

Bytes RequestPreparer::waiting_bytes(const Request& request) const {
  return processor_->prepare(request).memory.waiting;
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
